"""Guards for operators that misread MKLDNN's layouts, in which convolutions leave channels in blocks of 8 or 16."""

from symbols.graph import Link
from trainer.backends.mxnet.kernels.editing import Layer

BLOCK = 16  # one block on AVX-512, and two on AVX2


def concat(layer: Layer) -> Link | None:
    """The backward pass dies when a part does not fill whole blocks. MKLDNN leaves a negative axis alone."""
    if layer.rank == 4 and layer.node.get("dim", 1) == 1 and any(not s or s[1] % BLOCK for s in layer.shapes):
        return layer.again(dim=-3)
    return None


def plain_input(layer: Layer) -> Link | None:
    """`slice` raises when it cuts through a block, and an operator that reshapes in place keeps the old layout."""
    return layer.again(layer.plain(layer.data)) if layer.rank > 2 else None


def plain_gradient(layer: Layer) -> Link | None:
    """A reshape's backward pass works in place, and so hands on a layout that was made for another shape."""
    return layer.plain(Link(layer.node)) if len(layer.output_shape) > 2 else None


def plain_on_both_sides(layer: Layer) -> list[Link] | None:
    """`softmax` and `log_softmax` crash on blocks."""
    if layer.rank <= 2:
        return None
    output, *others = layer.again(layer.plain(layer.data)).node.links
    return [layer.plain(output), *others]


def batch_norm(layer: Layer) -> list[Link] | None:
    """Unless its input is NCHW, as after a convolution of one or three axes, its backward pass raises on blocks."""
    return None if layer.rank == 4 and layer.node.get("axis", 1) == 1 else plain_on_both_sides(layer)


def pooling_to_one(layer: Layer) -> Link | None:
    """From a side of 1, MKLDNN makes a gradient whose layout sends the BatchNorms before it to a slow kernel."""
    if layer.node.get("global_pool"):  # with no kernel, MKLDNN leaves it alone
        return layer.again(kernel=None, stride=None, pad=None, pooling_convention=None)
    return plain_input(layer) if 1 in layer.output_shape[2:] else None
