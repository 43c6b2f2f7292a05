"""A network as pure Python, and the only code that reads or writes symbol JSON."""

from symbols.graph.graph import Graph, Shape
from symbols.graph.heads import Head
from symbols.graph.node import Link, Node
from symbols.graph.operators import Trait

__all__ = ["Graph", "Head", "Link", "Node", "Shape", "Trait"]
