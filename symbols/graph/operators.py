"""What is known of each MXNet operator without running it. One that the table lacks is still a node of a graph."""

import enum
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from symbols.graph.node import Node

Names = tuple[str, ...]
VARIABLE = "null"
# How operators name the inputs that are learnt, and so how MXNet and Gluon end the names of those variables.
LEARNT = ("weight", "bias", "gamma", "beta", "parameters", "_alpha")
STATISTICS = ("moving_mean", "moving_var")
ZEROS, ONES, BILINEAR = '["zero", {}]', '["one", {}]', '["bilinear", {}]'  # as a variable's `__init__` holds them


class Trait(enum.Flag):
    NONE = 0
    CLASSIFIER = enum.auto()  # a loss of scores and class labels
    REGRESSOR = enum.auto()  # a loss of values and their targets
    OWN_LOSS = enum.auto()  # its input is the loss
    SAMPLING = enum.auto()  # draws random numbers
    NOISY = enum.auto()  # may draw them in training
    WEIGHTED = enum.auto()  # a layer whose second input is its kernel
    PRODUCT = enum.auto()  # its multiply-adds count as FLOPs
    NORMALIZING = enum.auto()
    ACTIVATION = enum.auto()
    SOFTMAX = enum.auto()  # without a loss
    KEEPS_ORDER = enum.auto()  # its output is its input's values, in their order
    KEEPS_SCALE = enum.auto()  # its output's values are about as large as its inputs'
    LABELLED_LOSS = CLASSIFIER | REGRESSOR
    LOSS = CLASSIFIER | REGRESSOR | OWN_LOSS
    RANDOM = SAMPLING | NOISY
    PASS_THROUGH = KEEPS_ORDER | KEEPS_SCALE


@dataclass(frozen=True)
class Operator:
    """`inputs` and `outputs` are MXNet's names for them, or a function of the node where its attributes decide."""

    traits: Trait = Trait.NONE
    inputs: "Names | Callable[[Node], Names]" = ("data",)
    outputs: "Names | Callable[[Node], Names]" = ("output",)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    aliases: Names = ()
    initial: Mapping[str, str] = field(default_factory=dict)  # the `__init__` of an input's variable that has none
    loss_scale: str = "grad_scale"  # the attribute that multiplies a loss's gradient


def _weighted(no_bias: bool = False, **defaults: Any) -> Operator:
    return Operator(
        Trait.WEIGHTED | Trait.PRODUCT,
        lambda node: ("data", "weight") if node.get("no_bias") else ("data", "weight", "bias"),
        defaults={"no_bias": no_bias, **defaults},
    )


def _normalizing(*extra_outputs: str, statistics: Names = (), **defaults: Any) -> Operator:
    return Operator(
        Trait.NORMALIZING,
        ("data", "gamma", "beta", *statistics),
        lambda node: ("output", *extra_outputs) if node.get("output_mean_var") else ("output",),
        defaults,
        initial=dict(zip(statistics, (ZEROS, ONES), strict=False)),
    )


def _numbered(node: "Node") -> Names:
    return tuple(f"arg{number}" for number in range(node.get("num_args") or len(node.inputs)))


def _recurrent_inputs(node: "Node") -> Names:
    cell = ("state_cell",) if node.get("mode") == "lstm" else ()
    return ("data", "parameters", "state", *cell, *(("sequence_length",) if node.get("use_sequence_length") else ()))


def _recurrent_outputs(node: "Node") -> Names:
    states = ("state_output", "statecell_output") if node.get("mode") == "lstm" else ("state_output",)
    return ("output", *states) if node.get("state_outputs") else ("output",)


_PAIR, _LABELLED = ("lhs", "rhs"), ("data", "label")
_SOFTMAX_LOSS = {"grad_scale": 1, "ignore_label": -1, "normalization": "null"}
_BATCH_NORM = _normalizing("mean", "var", statistics=STATISTICS, fix_gamma=True)

OPERATORS: dict[str, Operator] = {
    "Convolution": _weighted(),
    "Convolution_v1": _weighted(),
    "Deconvolution": _weighted(no_bias=True),
    "FullyConnected": _weighted(flatten=True),
    "Embedding": Operator(inputs=("data", "weight")),
    "RNN": Operator(Trait.NOISY | Trait.PRODUCT, _recurrent_inputs, _recurrent_outputs),
    "dot": Operator(Trait.PRODUCT, _PAIR),
    "batch_dot": Operator(Trait.PRODUCT, _PAIR),
    **dict.fromkeys(("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm", "_contrib_SyncBatchNorm"), _BATCH_NORM),
    "_contrib_BatchNormWithReLU": _BATCH_NORM,
    **dict.fromkeys(("LayerNorm", "GroupNorm", "InstanceNorm"), _normalizing("mean", "std")),
    "L2Normalization": Operator(Trait.NORMALIZING),
    **dict.fromkeys(("Activation", "relu", "tanh", "sigmoid"), Operator(Trait.ACTIVATION)),
    "LeakyReLU": Operator(
        Trait.ACTIVATION,
        lambda node: ("data", "gamma") if node.get("act_type") == "prelu" else ("data",),
        lambda node: ("output", "mask") if node.get("act_type") == "rrelu" else ("output",),
        defaults={"act_type": "leaky", "lower_bound": 0.125, "upper_bound": 0.334},
        initial={"gamma": '["Constant", {"value": 0.25}]'},
    ),
    **dict.fromkeys(("softmax", "log_softmax", "SoftmaxActivation"), Operator(Trait.SOFTMAX)),
    "SoftmaxOutput": Operator(Trait.CLASSIFIER, _LABELLED, defaults=_SOFTMAX_LOSS, aliases=("Softmax",)),
    "SVMOutput": Operator(Trait.CLASSIFIER, _LABELLED, loss_scale="regularization_coefficient"),
    **{f"{kind}RegressionOutput": Operator(Trait.REGRESSOR, _LABELLED) for kind in ("Linear", "MAE", "Logistic")},
    "MakeLoss": Operator(Trait.OWN_LOSS),
    "make_loss": Operator(Trait.OWN_LOSS, outputs=("loss",)),
    "CTCLoss": Operator(
        inputs=_LABELLED, outputs=("output0",), aliases=("ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss")
    ),
    "Pooling": Operator(Trait.KEEPS_SCALE, defaults={"count_include_pad": True}),
    "Dropout": Operator(Trait.NOISY | Trait.KEEPS_SCALE),
    "UpSampling": Operator(
        inputs=lambda node: ("data", "weight") if node.get("sample_type") == "bilinear" else _numbered(node),
        initial={"weight": BILINEAR},
    ),
    "Concat": Operator(Trait.KEEPS_SCALE, _numbered, aliases=("concat",)),
    "SliceChannel": Operator(
        outputs=lambda node: tuple(f"output{n}" for n in range(node.get("num_outputs"))), aliases=("split",)
    ),
    "Pad": Operator(Trait.KEEPS_SCALE, aliases=("pad",)),
    "transpose": Operator(Trait.KEEPS_SCALE),
    "Reshape": Operator(Trait.PASS_THROUGH, aliases=("reshape",)),
    "Flatten": Operator(Trait.PASS_THROUGH, aliases=("flatten",)),
    "Cast": Operator(Trait.PASS_THROUGH, aliases=("cast",)),
    "BlockGrad": Operator(Trait.PASS_THROUGH, aliases=("stop_gradient",)),
    "_copy": Operator(Trait.PASS_THROUGH, aliases=("identity",)),
    **dict.fromkeys(("amp_cast", "squeeze", "expand_dims"), Operator(Trait.PASS_THROUGH)),
    "elemwise_add": Operator(inputs=_PAIR, aliases=("_Plus", "_plus", "_add")),
    "slice_like": Operator(inputs=("data", "shape_like")),
    "zeros_like": Operator(),
}
_NAMES = {alias: name for name, operator in OPERATORS.items() for alias in operator.aliases}
_SAMPLERS = re.compile(
    r"_random_|_sample_|_shuffle|_image_random|_npi_(bernoulli|choice|exponential|gamma|gumbel|logistic|multinomial"
    r"|normal|pareto|powerd|rayleigh|shuffle|uniform|weibull)"
)


def canonical(op: str) -> str:
    """The name under which MXNet saves an operator."""
    return _NAMES.get(op, op)


def traits_of(node: "Node") -> Trait:
    if node.op not in OPERATORS:
        return Trait.SAMPLING if _SAMPLERS.match(node.op) else Trait.NOISY if node.op == "Custom" else Trait.NONE
    return OPERATORS[node.op].traits | (Trait.NOISY if node.get("act_type") == "rrelu" else Trait.NONE)
