"""PyTorch, on one device: an NVIDIA GPU, Apple's or the CPU."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from torch.optim.adamw import adamw

from zoo.backends.base import AdamUpdate, Backend, Gpu, Hardware, Maps, is_plain_norm
from zoo.backends.step_block import StepBlock, TrainFunction
from zoo.backends.torch.forward import FusedBatchNorm, make_training_forward
from zoo.backends.torch.tensor_list import ForeachTensorList
from zoo.backends.torch.train_function import TorchTrainFunction
from zoo.errors import ZooError
from zoo.lazy import keras, torch
from zoo.models.blocks import Tensor


class Torch(Backend):
    name = gpu_extra = "torch"
    tensor_list = ForeachTensorList
    is_quick_in_cpu_bfloat16 = True
    _switching = threading.RLock()

    @cached_property
    def gpus(self) -> list[Gpu]:
        device = _device()
        if device.type == "mps":
            return [Gpu("Apple silicon", "float32", torch.mps.recommended_max_memory())]
        if device.type == "cuda":
            card = torch.cuda.get_device_properties(device)
            return [Gpu.nvidia(card.name, card.major, card.total_memory)]
        return []

    def uses_xla(self, on_gpu: bool, wanted: bool | None, deterministic: bool) -> bool:
        if wanted:
            raise ZooError("PyTorch runs without XLA. Leave out --xla, or set KERAS_BACKEND to jax or tensorflow.")
        return False

    @contextmanager
    def running(self, hardware: Hardware) -> Iterator[None]:
        cudnn = torch.backends.cudnn
        tuned, was_deterministic = cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
        cudnn.benchmark = not hardware.deterministic  # timing its kernels picks others from run to run
        if hardware.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
        device = _device()
        forked = {"devices": []} if device.type == "cpu" else {"devices": [device], "device_type": device.type}
        try:
            with torch.random.fork_rng(**forked):
                yield
        finally:
            cudnn.benchmark = tuned
            if hardware.deterministic:
                torch.use_deterministic_algorithms(was_deterministic)

    @contextmanager
    def true_float32(self) -> Iterator[None]:
        kinds = torch.backends.cudnn.conv, torch.backends.cuda.matmul
        with self._switching:  # the settings are the whole process's
            before = [kind.fp32_precision for kind in kinds]
            try:
                for kind in kinds:
                    kind.fp32_precision = "ieee"
                yield
            finally:
                for kind, precision in zip(kinds, before, strict=True):
                    kind.fp32_precision = precision

    def without_gradients(self) -> AbstractContextManager[Any]:
        return torch.no_grad()

    def to_device(self, array: np.ndarray) -> Tensor:
        return super().to_device(np.require(array, requirements=("C", "W")))  # PyTorch has no read-only tensors

    def copy_values(self, variables: Sequence[keras.Variable]) -> list[Tensor]:
        return [variable.value.detach().clone() for variable in variables]

    def make_train_function(
        self, trainer: keras.Model, hardware: Hardware, sample_blocks: Sequence[StepBlock]
    ) -> TrainFunction:
        return TorchTrainFunction(trainer, _device())

    def make_training_forward(self, network: keras.Model) -> Callable[[Tensor], Tensor]:
        return make_training_forward(network)

    def gradient(self, function: Callable[[Tensor], tuple[Tensor, Tensor]], x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            total, other = function([each.requires_grad_() for each in x])
            return torch.autograd.grad(total, x), other

    def training_layer(self, layer: keras.Layer, maps: Maps, hardware: Hardware) -> type | None:
        return FusedBatchNorm if is_plain_norm(layer) else None

    def batch_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.bmm(left, right)

    def batch_matrix_polynomial(self, matrices: Tensor, linear: float, quadratic: float) -> Tensor:
        return torch.baddbmm(matrices, matrices, matrices, beta=linear, alpha=quadratic)

    def apply_adam(self, update: AdamUpdate) -> None:
        adamw(
            params=[variable.value for variable in update.weights],
            grads=list(update.gradients),
            exp_avgs=[variable.value for variable in update.first_moments],
            exp_avg_sqs=[variable.value for variable in update.second_moments],
            max_exp_avg_sqs=[],
            state_steps=list(update.completed_steps.expand(len(update.weights)).clone().unbind()),
            fused=True,
            found_inf=None if update.is_finite is None else 1 - update.is_finite,
            beta1=update.betas[0],
            beta2=update.betas[1],
            lr=update.learning_rate,
            weight_decay=update.weight_decay,
            eps=update.epsilon,
            amsgrad=False,
            maximize=False,
        )


def _device() -> Any:
    """Keras's choice, which KERAS_TORCH_DEVICE and `keras.device` override."""
    return keras.ops.empty((0,)).device


BACKEND = Torch()
