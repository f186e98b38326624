"""Images a second in a PyTorch loop, after the first step: channels last, fused AdamW, autocast for bfloat16.

Usage: torch_fit.py NAME DATA.npz BATCH PRECISION
"""

import itertools
import json
import sys
import time

import numpy as np
import timm
import torch
from torch import nn

TIMM = {
    "mobilenet_v1": "mobilenetv1_100",
    "mobilenet_v2": "mobilenetv2_100",
    "mobilenet_v3_large": "mobilenetv3_large_100",
    "mobilenet_v4_small": "mobilenetv4_conv_small",
    "efficientnet_v2_b0": "tf_efficientnetv2_b0",
    "vit_tiny": "vit_tiny_patch16_224",
    "dinov2_small": "vit_small_patch14_dinov2",
}


def simple_cnn(name):
    strided, normed = name == "strided_cnn", name == "simple_cnn_batchnorm"
    dropout = [nn.Dropout(0.3)] * (name == "simple_cnn_dropout")
    stack = []
    for inputs, width in ((3, 32), (32, 64)):
        stack += [nn.Conv2d(inputs, width, 3, 2 if strided else 1, 1, bias=not normed)]
        stack += [nn.BatchNorm2d(width)] * normed + [nn.ReLU()] + [nn.MaxPool2d(2)] * (not strided)
    stack += [nn.Flatten(), *dropout, nn.Linear(4096, 128, bias=not normed)] + [nn.BatchNorm1d(128)] * normed
    return [*stack, nn.ReLU(), *dropout, nn.Linear(128, 10)]


def build(name, side):
    if name == "mlp":
        return [nn.Flatten(), nn.Linear(3072, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)]
    if "cnn" in name:
        return simple_cnn(name)
    if name in ("vgg_small", "sprintnet"):
        vgg = name == "vgg_small"
        stack = [] if vgg else [nn.Conv2d(3, 24, 2, bias=False).requires_grad_(False), nn.ReLU()]
        for inputs, width in itertools.pairwise((3 if vgg else 24, 32, 64, 128)):
            group = [
                each
                for a in (inputs, width)
                for each in (nn.Conv2d(a, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU())
            ]
            group.insert(len(group) if vgg else 1, nn.MaxPool2d(2))
            stack += group
        return [*stack, nn.AdaptiveAvgPool2d(1) if vgg else nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(128, 10)]
    name = TIMM.get(name, name)
    return [timm.create_model(name, num_classes=10, **({"img_size": side} if name.startswith("vit") else {}))]


data, batch = np.load(sys.argv[2]), int(sys.argv[3])
images, labels = torch.from_numpy(data["x_train"]).permute(0, 3, 1, 2), torch.from_numpy(data["y_train"]).long()
model = nn.Sequential(*build(sys.argv[1], images.shape[-1])).to(memory_format=torch.channels_last)
optimizer, ticks = torch.optim.AdamW(model.parameters(), fused=True), []
for x, y in zip(images.split(batch), labels.split(batch), strict=True):
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=sys.argv[4] == "bfloat16"):
        loss = nn.functional.cross_entropy(model(x / 64 - 2), y)
    loss.backward()
    optimizer.step()
    ticks.append(time.perf_counter())
print(json.dumps({"images_per_second": batch * (len(ticks) - 1) / (ticks[-1] - ticks[0])}))
