"""Where a built-in model meets the data: its input variable and its softmax head, checked against the task."""

import math

from mxbase.errors import InputError
from symbols.graph import builder as sym
from symbols.graph.builder import Symbol
from symbols.model import Task


def first_input(task: Task) -> Symbol:
    return sym.Variable(next(iter(task.inputs)))


def image_input(task: Task, model: str, min_side: int = 1) -> Symbol:
    """The task's first input, which must be an image with sides of at least `min_side`."""
    shape = task.image_shape
    if len(shape) != 3:
        raise InputError(
            f"model {model} takes images of shape (channels, height, width), but a sample has shape {shape}; "
            "reshape the data, or use type: mlp"
        )
    if min(shape[1:]) < min_side:
        hint = "put the channels first" if shape[2] in (1, 3, 4) else "use larger images or another model"
        raise InputError(
            f"model {model} needs images of at least {min_side}x{min_side}, but a sample has shape {shape} "
            f"(channels, height, width); {hint}"
        )
    return first_input(task)


def class_count(task: Task) -> int:
    if task.num_classes is None or task.num_classes < 2:
        found = "labels that are not classes" if task.num_classes is None else "only one"
        raise InputError(f"a softmax needs two or more classes, but the data has {found}; set data.num_classes")
    return task.num_classes


def first_label(task: Task) -> tuple[str, tuple[int, ...]]:
    """The name and shape of the label that a single head reads."""
    if not task.labels:
        raise InputError("the data has no labels, so there is nothing for a softmax to learn")
    return next(iter(task.labels.items()))


def shrunk(size: tuple[int, ...], stride: int) -> tuple[int, ...]:
    return tuple(-(-side // stride) for side in size)


def mask_stride(task: Task, model: str, largest: int) -> int:
    """How many times smaller the masks are than the images: a power of two, up to `largest`."""
    shape = first_label(task)[1]
    if len(shape) != 2:
        raise InputError(
            f"model {model} predicts a class for each pixel, but a sample's label has shape {shape}, "
            "not (height, width); use data of type segmentation, or a classifier such as resnet"
        )
    strides = [2**power for power in range(largest.bit_length())]
    for stride in strides:
        if shrunk(task.image_shape[1:], stride) == tuple(shape):
            return stride
    raise InputError(
        f"model {model} cannot predict masks of {shape} from images of {task.image_shape[1:]}; "
        f"set the data's mask_stride to one of {', '.join(map(str, strides))}"
    )


def classifier(features: Symbol, task: Task, name: str = "fc", head: str = "softmax") -> Symbol:
    """A fully connected layer with an output for each class, and its loss."""
    if math.prod(shape := first_label(task)[1]) != 1:
        hint = "for masks use type: fcn or unet" if len(shape) == 2 else "write a factory with a head that suits them"
        raise InputError(f"this model predicts one class a sample, but a sample's label has shape {shape}; {hint}")
    return softmax_head(sym.FullyConnected(features, num_hidden=class_count(task), name=name), task, head)


def softmax_head(scores: Symbol, task: Task, name: str = "softmax") -> Symbol:
    """The loss for class scores: one prediction a sample, or one a pixel when the label is a mask.

    With the default normalization "null", MXNet averages over a mask's pixels and leaves the batch to the optimizer,
    so learning rates are a classifier's. "valid" and "batch" would make the step depend on the number of devices.
    """
    label_name, shape = first_label(task)
    ignoring = {} if task.ignore_label is None else {"use_ignore": True, "ignore_label": task.ignore_label}
    per_pixel = {"multi_output": True} if len(shape) > 1 else {}
    label = sym.Variable(label_name)
    if shape == (1,):
        label = sym.reshape(label, shape=(-1,), name=f"{name}_classes")
    return sym.SoftmaxOutput(scores, label, name=name, **ignoring, **per_pixel)
