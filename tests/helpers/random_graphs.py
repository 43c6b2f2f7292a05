"""Seeded small networks of several layers, with channel counts that do not fill MKLDNN's blocks of 8 and 16."""

import random

from tests.helpers.frameworks import mx
from tests.helpers.gradients import faults_of

CHANNELS = (1, 3, 4, 5, 8, 8, 12, 16, 16, 16, 17, 20, 24, 32, 32, 40, 48)


def random_network(seed, exact=False):
    """A symbol whose output is a loss, and its input's shape. `exact` gives the same function for float64."""
    with mx.name.NameManager():
        maker = _Maker(seed, exact)
        return maker.network(), maker.input_shape


def faults_of_network(seed):
    """Empty if the network of this seed is computed right, with some of its parameters frozen.

    In float32 a value can fall on the other side of a ReLU's kink, so a fault must show with three draws of values.
    """
    (symbol, shape), (exact, _) = random_network(seed), random_network(seed, exact=True)
    chance = random.Random(seed)
    frozen = [name for name in symbol.list_arguments()[1:-2] if seed % 4 == 3 and chance.random() < 0.4]
    for draw in range(3):
        if not (faults := faults_of(symbol, exact, seed + draw, frozen, data=shape)):
            break
    return faults


class _Maker:
    def __init__(self, seed, exact):
        self.random, self.exact, self.count = random.Random(seed), exact, 0
        self.pick = lambda *choices: self.random.choice(choices)
        self.ordinary = seed % 3 == 2  # with whole blocks and plain windows, as the fused kernels ask
        self.channels = (16, 16, 16, 32, 32, 48, 64, 24) if self.ordinary else CHANNELS
        self.input_shape = (self.pick(1, 2, 3, 4), self.pick(1, 3, 8, 16), self.pick(6, 7, 8, 9), self.pick(6, 7, 8))

    def network(self):
        net = self.convolution(mx.sym.Variable("data"))
        layers = [
            *(self.convolution, self.batch_norm, self.activation, self.block) * 3,
            *(self.pooling, self.concat, self.residual, self.deconvolution, self.rearranged) * 2,
            *(self.normalization, self.softmax, self.gate, self.shared, self.resized, self.sequence, self.dense),
            *(self.other_rank, self.other_rank, self.computed_weight),
        ]
        if self.ordinary:
            layers += [self.block, self.block, self.unit, self.unit, self.pooling] * 12
        for _ in range(self.random.randint(2, 6)):
            net = self.pick(*layers)(net)
        if self.pick(True, True, False):
            net = self.convolution(net)
        if self.pick(True, False):
            net = self.global_pooling(net)
        return mx.sym.MakeLoss(mx.sym.sin(mx.sym.FullyConnected(net, num_hidden=5, name=self.name("fc"))), name="loss")

    def name(self, kind):
        self.count += 1
        return f"{kind}{self.count}"

    def shape(self, net):
        return net.infer_shape(data=self.input_shape)[1][0]

    def convolution(self, net, channels=None, keep_size=False):
        inputs, channels = self.shape(net)[1], channels or self.pick(*self.channels)
        kernel, dilate = self.pick(1, 3, 3, 5), self.pick(1, 1, 1, 2)
        stride = 1 if keep_size else self.pick(1, 1, 1, 2)
        groups = self.pick(1, 1, *(n for n in (2, 4, inputs) if inputs % n == 0 and channels % n == 0))
        if self.ordinary and self.pick(True, True, True, False):
            kernel, dilate, groups = (
                self.pick(1, 1, 3, 3, 3, 2, 5, 7),
                1,
                self.pick(1, 1, inputs) if inputs == channels else 1,
            )
            kernel += keep_size and kernel == 2
        return mx.sym.Convolution(
            net,
            num_filter=channels,
            num_group=groups,
            kernel=(kernel, kernel),
            stride=(stride, stride),
            dilate=(dilate, dilate),
            pad=(dilate * (kernel // 2),) * 2,
            no_bias=self.pick(True, False),
            name=self.name("conv"),
        )

    def deconvolution(self, net):
        (_, inputs, *sides), channels = self.shape(net), self.pick(*self.channels)
        kernel, stride = self.pick(2, 3, 4), self.pick(1, 2) if max(sides) < 10 else 1
        channels = self.pick(channels, channels, inputs)
        options = {"pad": (self.pick(0, 1) if min(sides) > 2 else 0,) * 2, "adj": (self.random.randrange(stride),) * 2}
        if self.pick(True, False, False) and stride > 1:
            options = {"target_shape": tuple(side * 2 - self.pick(0, 1) for side in sides)}
        return mx.sym.Deconvolution(
            net,
            num_filter=channels,
            num_group=self.pick(1, inputs) if channels == inputs else 1,
            kernel=(kernel, kernel),
            stride=(stride, stride),
            no_bias=self.pick(True, False),
            name=self.name("deconv"),
            **options,
        )

    def batch_norm(self, net):
        shape = self.shape(net)
        frozen = self.pick(False, False, False, True) or shape[0] * shape[2] * shape[3] < 8
        axis = 1 if frozen else self.pick(1, 1, 1, 1, 1, 3) if shape[1] > 4 else 1
        options = {"fix_gamma": self.pick(True, False, False), "use_global_stats": frozen, "axis": axis}
        return mx.sym.BatchNorm(net, name=self.name("bn"), **options)

    def activation(self, net):
        kind = self.pick(
            "relu",
            "relu",
            "tanh",
            "sigmoid",
            "softrelu",
            "softsign",
            "leaky",
            "elu",
            "selu",
            "gelu",
            "prelu",
            "prelu",
            "clip",
        )
        if kind == "clip":
            return mx.sym.clip(net, -0.71, 0.93)
        if kind in ("leaky", "elu", "selu", "gelu", "prelu"):
            if kind == "gelu" and self.exact:  # MXNet's rounds to float32
                return 0.5 * net * (1 + mx.sym.erf(net / 2**0.5))
            slope = self.pick(0.25, 0.1, -0.3) if kind == "leaky" else 0.25
            name = self.name(kind) if kind == "prelu" else None
            if self.exact and kind in ("leaky", "prelu"):  # and so do these
                channels = self.shape(net)[1]
                if kind == "prelu":
                    slope = mx.sym.Variable(f"{name}_gamma", shape=(channels,)).reshape((1, -1, 1, 1))
                    return mx.sym.relu(net) - mx.sym.broadcast_mul(mx.sym.relu(-net), slope)
                return mx.sym.relu(net) - slope * mx.sym.relu(-net)
            return mx.sym.LeakyReLU(net, act_type=kind, slope=slope, name=name)
        return mx.sym.Activation(net, act_type=kind)

    def block(self, net, channels=None, keep_size=False):
        return mx.sym.Activation(self.batch_norm(self.convolution(net, channels, keep_size)), act_type="relu")

    def pooling(self, net):
        kernel = min(self.pick(1, 2, 3, 3), *self.shape(net)[2:])
        kind, stride = self.pick("max", "max", "avg", "avg", "sum"), min(self.pick(1, 2, 2), max(kernel, 2))
        pad = self.pick(0, 1) if kernel == 3 and kind != "sum" else 0
        return mx.sym.Pooling(
            net,
            pool_type=kind,
            kernel=(kernel, kernel),
            stride=(stride, stride),
            pad=(pad, pad),
            pooling_convention=self.pick("valid", "full") if kernel > 1 else "valid",
            **({"count_include_pad": self.pick(True, True, False)} if kind == "avg" else {}),
        )

    def global_pooling(self, net):
        options = self.pick(
            {}, {"kernel": (1, 1)}, {"kernel": (7, 7)}, {"kernel": (2, 2), "pooling_convention": "full"}
        )
        return mx.sym.Pooling(net, global_pool=True, pool_type=self.pick("avg", "avg", "max"), **options)

    def branch(self, net, channels=None):
        return self.pick(self.convolution, self.block)(net, channels, keep_size=True)

    def concat(self, net):
        axis = self.pick(1, 1, 1, 1, 1, 0, 2, -1)
        channels = None if axis == 1 else self.shape(net)[1]
        parts = [self.branch(net, channels) for _ in range(self.pick(1, 2, 2, 3))]
        parts += self.pick([], [net], [net], [mx.sym.zeros_like(net)], parts[:1])
        self.random.shuffle(parts)
        return mx.sym.Concat(*parts, dim=axis)

    def residual(self, net):
        other = self.branch(net, self.shape(net)[1])
        join = self.pick(
            mx.sym.elemwise_add, mx.sym.elemwise_add, mx.sym.add_n, mx.sym.broadcast_add, mx.sym.elemwise_mul
        )
        return join(*self.pick((net, other), (other, net), (other, other)))

    def unit(self, net):
        """Of a residual network, with the activation before the convolutions or after the sum."""
        channels = self.shape(net)[1]
        shortcut = self.pick(net, net, self.convolution(net, channels, keep_size=True))
        if self.pick(True, False):
            inner = self.block(mx.sym.Activation(self.batch_norm(net), "relu"), keep_size=True)
            return self.convolution(inner, channels, keep_size=True) + shortcut
        inner = self.convolution(self.block(net, keep_size=True), channels, keep_size=True)
        return mx.sym.relu(shortcut + self.batch_norm(inner))

    def gate(self, net):
        scale = self.convolution(self.global_pooling(net), self.shape(net)[1], keep_size=True)
        return mx.sym.broadcast_mul(net, mx.sym.Activation(scale, act_type="sigmoid"))

    def shared(self, net):
        channels, name = self.shape(net)[1], self.name("shared")
        weights = {part: mx.sym.Variable(f"{name}_{part}") for part in ("weight", "bias")}
        layer = self.pick(mx.sym.Convolution, mx.sym.Deconvolution)
        for _ in range(self.pick(2, 3, 9)):
            net = mx.sym.tanh(layer(net, num_filter=channels, kernel=(3, 3), pad=(1, 1), no_bias=False, **weights))
        return net

    def computed_weight(self, net):
        channels, layer = self.shape(net)[1], self.pick(mx.sym.Convolution, mx.sym.Deconvolution)
        weight = mx.sym.tanh(mx.sym.Variable(f"{self.name('raw')}_weight", shape=(channels, channels, 3, 3)))
        return layer(net, weight, num_filter=channels, kernel=(3, 3), pad=(1, 1), no_bias=True)

    def other_rank(self, net):
        """A few layers on one axis or on three."""
        rank, channels = self.pick(1, 3), self.pick(5, 8, 16, 32)
        if rank == 1:
            net = self.pick(
                mx.sym.reshape(net, (0, 0, -1)), mx.sym.squeeze(self.convolution(mx.sym.mean(net, 2, True)), 2)
            )
        else:
            net = mx.sym.expand_dims(net, self.pick(2, 4))
        window, layer = (
            {"kernel": (3,) * rank, "pad": (1,) * rank},
            self.pick(mx.sym.Convolution, mx.sym.Deconvolution if rank == 1 else mx.sym.Convolution),
        )
        net = layer(net, num_filter=channels, name=self.name("conv"), **window)
        for _ in range(self.pick(0, 1, 2)):
            net = self.pick(
                mx.sym.BatchNorm(net, fix_gamma=False, use_global_stats=True, name=self.name("bn")),
                mx.sym.Activation(net, "tanh"),
                mx.sym.Pooling(net, pool_type="max", **window),
                mx.sym.Pooling(net, pool_type="avg", pooling_convention="full", stride=(2,) * rank, **window),
                mx.sym.Concat(net, layer(net, num_filter=12, name=self.name("conv"), **window)),
                net + layer(net, num_filter=self.shape(net)[1], name=self.name("conv"), **window),
                mx.sym.softmax(net),
                mx.sym.swapaxes(mx.sym.transpose(net, (0, 2, 1, 3, 4)[: rank + 2]), 1, 2),
            )
        sides = self.shape(net)[2:]
        net = mx.sym.reshape(net, (0, 0, 1, -1) if rank == 1 else (0, 0, sides[0] * sides[1], sides[2]))
        return mx.sym.slice_axis(net, axis=3, begin=0, end=min(sides[-1], 9))

    def rearranged(self, net):
        _, channels, height, width = self.shape(net)
        begin = self.pick(0, 3, 4, 8, 16) % channels
        end = self.pick(channels, min(channels, begin + self.pick(4, 8, 16)))
        choices = [
            mx.sym.slice(net, begin=(None, begin), end=(None, end)),
            mx.sym.slice(net, begin=(0, 0, height // 3, width // 2), end=(None,) * 4),
            mx.sym.slice_axis(net, axis=1, begin=begin, end=end),
            mx.sym.transpose(net, (0, 1, 3, 2)),
            mx.sym.transpose(mx.sym.Activation(mx.sym.transpose(net, (0, 2, 3, 1)), "tanh"), (0, 3, 1, 2)),
            mx.sym.reshape(net, (0, 0, width, height)),
            mx.sym.reshape_like(mx.sym.Activation(mx.sym.flatten(net), "tanh"), net),
            mx.sym.squeeze(mx.sym.expand_dims(net, 2), 2),
            mx.sym.identity(net),
            mx.sym.reshape_like(net, mx.sym.swapaxes(net, 2, 3)),
            mx.sym.pad(net, mode="constant", pad_width=(0, 0, 0, 0, 1, 0, 0, 2)),
            mx.sym.pad(net, mode="edge", pad_width=(0, 0, 0, 0, 1, 1, 2, 0)),
        ]
        if channels % 4 == 0:
            shuffled = mx.sym.swapaxes(mx.sym.reshape(net, (0, -4, 4, -1, -2)), 1, 2)
            halves = mx.sym.split(net, 2)
            choices += [
                mx.sym.reshape(shuffled, (0, -3, -2)),
                halves[1],
                halves[0] * halves[1],
                mx.sym.Concat(halves[1], halves[0]),
            ]
        return self.pick(*choices)

    def resized(self, net):
        _, _, height, width = self.shape(net)
        return self.pick(
            mx.sym.UpSampling(net, scale=2 if height < 10 else 1, sample_type="nearest"),
            mx.sym.contrib.BilinearResize2D(net, height=5, width=9),
            mx.sym.contrib.AdaptiveAvgPooling2D(net, output_size=(min(height, 3), min(width, 2))),
        )

    def normalization(self, net):
        kind = self.pick("lrn", "lrn", "l2", "layer")
        if kind == "l2" and self.shape(net)[1] > 2:
            return mx.sym.L2Normalization(net, eps=1e-2, mode=self.pick("instance", "channel", "spatial"))
        if kind == "layer" and self.shape(net)[1] > 2:
            return mx.sym.LayerNorm(net, axis=1, eps=1e-2, name=self.name("norm"))
        size = min(self.pick(3, 5), self.shape(net)[1] - 1 | 1)
        if not self.exact:
            return mx.sym.LRN(net, nsize=size, alpha=0.5, beta=0.75, knorm=2)
        squares = mx.sym.expand_dims(net * net, 1)
        means = mx.sym.Pooling(squares, kernel=(size, 1, 1), pad=(size // 2, 0, 0), pool_type="avg")
        return net * (2 + 0.5 * mx.sym.squeeze(means, 1)) ** -0.75

    def softmax(self, net):
        kind, axis = self.pick("softmax", "log_softmax", "instance", "channel"), self.pick(1, -1)
        if kind in ("softmax", "log_softmax"):
            return getattr(mx.sym, kind)(net, axis=axis)
        return (
            mx.sym.softmax(net, axis=1 if kind == "channel" else -1)
            if self.exact
            else mx.sym.SoftmaxActivation(net, mode=kind)
        )

    def dense(self, net):
        flatten = self.pick(True, False)
        net = mx.sym.FullyConnected(net, num_hidden=self.pick(4, 7, 16), flatten=flatten, name=self.name("fc"))
        if flatten:
            net = mx.sym.BatchNorm(net, use_global_stats=True, fix_gamma=False, name=self.name("bn"))
            return mx.sym.reshape(mx.sym.Concat(mx.sym.Activation(net, "relu"), net), (0, 0, 1, 1))
        return net

    def sequence(self, net):
        rows, name = self.shape(net)[0], self.name("rnn")
        mode, layers, both = self.pick("lstm", "gru", "rnn_tanh"), self.pick(1, 2), self.pick(False, True)
        size, states = self.pick(3, 8), self.pick(False, True)
        start = mx.sym.Variable(f"{name}_start", shape=(layers * (1 + both), rows, size))
        steps = mx.sym.transpose(mx.sym.mean(net, axis=2), (2, 0, 1))
        outputs = mx.sym.RNN(
            steps,
            state=start,
            state_size=size,
            num_layers=layers,
            bidirectional=both,
            mode=mode,
            state_outputs=states,
            name=name,
            **({"state_cell": 0.5 * start} if mode == "lstm" else {}),
        )
        return mx.sym.expand_dims(mx.sym.transpose(outputs[0], (1, 2, 0)), 2)
