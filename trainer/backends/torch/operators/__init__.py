"""What each MXNet operator means in PyTorch. Importing a family of operators registers its rules."""

from . import activations, arithmetic, detection, indexing, layout, losses, normalizing, pooling, recurrent, weighted
from .rules import GRADIENTS, RULES, attributes_for, translate

FAMILIES = (activations, arithmetic, detection, indexing, layout, losses, normalizing, pooling, recurrent, weighted)
__all__ = ["FAMILIES", "GRADIENTS", "RULES", "attributes_for", "translate"]
