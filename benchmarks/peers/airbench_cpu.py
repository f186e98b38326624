"""The method of airbench94 with Muon (Jordan 2024, arXiv 2404.00498) on a CPU: 2 epochs, batch 500.

Usage: airbench_cpu.py CIFAR10.npz SEED PRECISION
"""

import json
import sys

import numpy as np
import torch
from torch import nn
from torch.nn import functional

EPOCHS, BATCH, SHIFT, DTYPE = 2, 500, 2, getattr(torch, sys.argv[3])
torch.manual_seed(int(sys.argv[2]))
data = np.load(sys.argv[1])
train, test = (torch.from_numpy(data[key]).permute(0, 3, 1, 2).float() for key in ("x_train", "x_test"))
mean, deviation = train.mean((0, 2, 3), keepdim=True), train.std((0, 2, 3), keepdim=True)
train, test = (train - mean) / deviation, (test - mean) / deviation
labels = torch.from_numpy(data["y_train"]).long()


def conv(inputs, outputs):
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight.data[:inputs])
    return layer


def norm(width):
    layer = nn.BatchNorm2d(width, eps=1e-12, momentum=0.4)
    layer.weight.requires_grad = False
    return [layer, nn.GELU()]


whiten = nn.Conv2d(3, 24, 2)
patches = functional.unfold(train[:5000], 2).transpose(1, 2).reshape(-1, 12)
variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
filters = (directions / (variances + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
whiten.weight = nn.Parameter(torch.cat([filters, -filters]), requires_grad=False)
stack = [whiten, nn.GELU()]
for inputs, width in ((24, 64), (64, 256), (256, 256)):
    stack += [conv(inputs, width), nn.MaxPool2d(2), *norm(width), conv(width, width), *norm(width)]
head = nn.Linear(256, 10, bias=False)
head.weight.data /= head.weight.data.std()
net = nn.Sequential(*stack, nn.MaxPool2d(3), nn.Flatten(), head).to(memory_format=torch.channels_last)

kernels = [weight for weight in net.parameters() if weight.ndim == 4 and weight.requires_grad]
velocities = [torch.zeros_like(kernel) for kernel in kernels]
biases = [weight for weight in net.parameters() if weight.ndim == 1 and weight.requires_grad]
groups = [
    {"params": weights, "lr": rate, "weight_decay": 2e-6 * BATCH / rate}
    for weights, rate in ((biases, 0.053), ([head.weight], 0.67))
]
sgd = torch.optim.SGD(groups, momentum=0.85, nesterov=True)
steps = EPOCHS * len(train) // BATCH
decay = torch.optim.lr_scheduler.LambdaLR(sgd, lambda step: 1 - step / steps)


@torch.no_grad()
def muon(rate):
    for kernel, velocity in zip(kernels, velocities, strict=True):
        velocity.mul_(0.6).add_(kernel.grad)
        update = (kernel.grad + 0.6 * velocity).reshape(len(kernel), -1).to(DTYPE)
        update /= update.norm() + 1e-7
        for _ in range(3):
            gram = update @ update.T
            update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
        kernel.mul_(len(kernel) ** 0.5 / kernel.norm()).sub_(update.view(kernel.shape), alpha=rate)


def logits(images):
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.bfloat16 == DTYPE):
        return net(images.contiguous(memory_format=torch.channels_last)).float() / 256


padded = functional.pad(train, (SHIFT,) * 4, "reflect")
mirrored = torch.rand(len(train)) < 0.5
for epoch in range(EPOCHS):
    for rows in torch.randperm(len(train)).split(BATCH):
        corners = torch.randint(2 * SHIFT + 1, (BATCH, 2)).tolist()
        images = torch.stack([padded[i, :, y : y + 32, x : x + 32] for i, (y, x) in zip(rows, corners, strict=True)])
        images = torch.where((mirrored[rows] ^ bool(epoch % 2)).view(-1, 1, 1, 1), images.flip(-1), images)
        net.zero_grad()
        functional.cross_entropy(logits(images), labels[rows], label_smoothing=0.2, reduction="sum").backward()
        muon(0.24 * (1 - decay.last_epoch / steps))
        sgd.step()
        decay.step()

net.eval()
with torch.no_grad():
    answers = torch.cat([logits(batch).argmax(1) for batch in test.split(BATCH)])
torch.save(net.state_dict(), "peer.pt")
print(json.dumps({"accuracy": float(np.mean(answers.numpy() == data["y_test"]))}))
