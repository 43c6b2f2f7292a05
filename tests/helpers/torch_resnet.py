"""A plain PyTorch ResNet on timm's own tensors, as the oracle for ours."""

from tests.helpers.frameworks import torch


def conv_norm(tensors, x, conv, norm, stride=1):
    kernel, functional = tensors[f"{conv}.weight"], torch.nn.functional
    x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
    parts = (tensors[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
    return functional.batch_norm(x, *parts)


def stage(tensors, x, number):
    for unit in sorted({int(name.split(".")[1]) for name in tensors if name.startswith(f"layer{number}.")}):
        block, stride = f"layer{number}.{unit}", 2 if number > 1 and unit == 0 else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in tensors else (stride, 1)
        shortcut = x
        if f"{block}.downsample.0.weight" in tensors:
            shortcut = conv_norm(tensors, x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        for at, step in enumerate(strides, 1):
            x = conv_norm(tensors, x.relu() if at > 1 else x, f"{block}.conv{at}", f"{block}.bn{at}", step)
        x = (x + shortcut).relu()
    return x


def features(tensors, images):
    x = torch.nn.functional.max_pool2d(conv_norm(tensors, images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for number in (1, 2, 3, 4):
        x = stage(tensors, x, number)
    return x.mean((2, 3))
