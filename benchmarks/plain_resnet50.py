"""ResNet-50 in a hand-written loop that repeats one batch; prints images/s.

Arguments: DEVICE DTYPE STEPS BATCH [predict].
"""

import sys
import time

import torch
from torch import nn
from torch.nn import functional


def conv_bn(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(*conv_bn(inputs, width, 1), nn.ReLU(True)),
            *(*conv_bn(width, width, 3, stride), nn.ReLU(True)),
            *conv_bn(width, 4 * width, 1),
        )
        self.shortcut = nn.Sequential(*(conv_bn(inputs, 4 * width, 1, stride) if inputs != 4 * width else []))

    def forward(self, data: torch.Tensor) -> torch.Tensor:
        return self.body(data).add_(self.shortcut(data)).relu_()


def resnet50() -> nn.Module:
    layers, channels = [*conv_bn(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for width, units in zip((64, 128, 256, 512), (3, 4, 6, 3), strict=True):
        for unit in range(units):
            layers.append(Bottleneck(channels, width, 2 if width > 64 and not unit else 1))
            channels = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


device, dtype, steps, rows = sys.argv[1], getattr(torch, sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
warm_up = 10 if device == "cuda" else 1
torch.backends.cudnn.benchmark = True
network = resnet50().to(device, memory_format=torch.channels_last)
images = torch.randn(rows, 3, 224, 224).to(device, memory_format=torch.channels_last)
labels = torch.arange(rows, device=device) % 1000
optimizer = torch.optim.SGD(network.parameters(), 0.001, 0.9, weight_decay=1e-4, nesterov=True, fused=True)
network.train(sys.argv[5:] != ["predict"])
for step in range(warm_up + steps):
    optimizer.zero_grad()
    with torch.autocast(device, dtype, enabled=dtype != torch.float32), torch.set_grad_enabled(network.training):
        loss = functional.cross_entropy(network(images), labels, label_smoothing=0.1)
    if network.training:
        loss.backward()
        optimizer.step()
    if step == warm_up - 1:
        loss.item()  # waits for the device
        began = time.perf_counter()
loss.item()
print(steps * rows / (time.perf_counter() - began))
