"""Reading strings of digits with CTC: the data, the network and the metric. Class 0 is the blank, and pads labels."""

from collections.abc import Iterator

import cv2
import mxnet as mx
import numpy as np

from symbols.blocks import conv_factory
from trainer.metrics import Metric

HEIGHT, WIDTH, MOST_DIGITS = 16, 64, 5
FONTS = (cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_COMPLEX)


class DigitStrings:
    """Made-up images of one to five digits. Training sees new ones in every epoch, and validation the same."""

    def __init__(self, samples: int, batch_size: int, seed: int, training: bool) -> None:
        self.samples, self.batch_size, self.seed, self.training = samples, batch_size, seed, training
        self.provide_data = [("data", (batch_size, 1, HEIGHT, WIDTH))]
        self.provide_label = [("label", (batch_size, MOST_DIGITS))]
        self.reset()

    def reset(self) -> None:
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        self.random = np.random.default_rng([self.seed, 1, epoch] if self.training else [self.seed, 2])

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        for done in range(0, self.samples, self.batch_size):
            images, labels = zip(*(self.draw() for _ in range(min(self.batch_size, self.samples - done))), strict=True)
            yield {"data": np.array(images), "label": np.array(labels)}

    def draw(self) -> tuple[np.ndarray, np.ndarray]:
        random, image = self.random, np.zeros((HEIGHT, WIDTH), np.uint8)
        digits = random.integers(0, 10, random.integers(1, MOST_DIGITS + 1))
        left = random.integers(0, WIDTH - 12 * len(digits))
        for digit in digits:
            corner = int(left), int(random.integers(12, 15))
            cv2.putText(image, str(digit), corner, FONTS[random.integers(len(FONTS))], 0.45, (255,), 1, cv2.LINE_AA)
            left += random.integers(10, 13)
        noisy = image / 255 + random.normal(0, 0.1, image.shape)
        return noisy[None], np.pad(digits + 1, (0, MOST_DIGITS - len(digits)))


def get_symbol(width: int = 32) -> mx.sym.Symbol:
    net = conv_factory(mx.sym.Variable("data"), width // 2, stride=2, name="block1")
    net = conv_factory(net, width, stride=2, name="block2")
    net = conv_factory(net, width, name="block3")
    columns = mx.sym.transpose(net, axes=(3, 0, 1, 2), name="columns")  # time first, as the loss wants it
    columns = mx.sym.reshape(columns, shape=(0, 0, -1), name="steps")
    scores = mx.sym.FullyConnected(columns, num_hidden=11, flatten=False, name="scores")
    loss = mx.sym.MakeLoss(mx.sym.ctc_loss(scores, mx.sym.Variable("label"), name="ctc"), name="ctc_loss")
    # What `predict` and `export` give: the class of each step.
    path = mx.sym.transpose(mx.sym.argmax(scores, axis=2, name="best"), name="best_by_sample")
    return mx.sym.Group([loss, mx.sym.BlockGrad(path, name="path")])


class SequenceAccuracy(Metric):
    """The share of strings that are read without a fault, by taking each step's best class."""

    output = "scores"  # a layer inside the network: (steps, samples, classes)

    def sums(self, output: np.ndarray, label: np.ndarray) -> tuple[int, int]:
        right = 0
        for path, truth in zip(output.argmax(axis=2).T, label, strict=True):
            merged = path[np.diff(path, prepend=-1) != 0]
            right += np.array_equal(merged[merged != 0], truth[truth != 0])
        return right, len(label)
