"""What each MXNet operator means in PyTorch. Importing a family of operators registers its rules."""

from trainer.backends.torch.operators import (
    activations,
    arithmetic,
    indexing,
    layout,
    losses,
    normalizing,
    pooling,
    weighted,
)
from trainer.backends.torch.operators.rules import GRADIENTS, RULES, attributes_for, translate

FAMILIES = (activations, arithmetic, indexing, layout, losses, normalizing, pooling, weighted)
__all__ = ["FAMILIES", "GRADIENTS", "RULES", "attributes_for", "translate"]
