"""What convzoo asks of a backend. Where there is a default, it is stock Keras's way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from zoo import process
from zoo.backends.step_block import StepBlock, TrainFunction
from zoo.backends.tensor_list import TensorList
from zoo.lazy import keras
from zoo.models import inputs
from zoo.models.blocks import Tensor
from zoo.resize import Shape

Forward = Callable[[np.ndarray], Tensor]
Finish = Callable[[Tensor], Tensor]

selected: ContextVar[Hardware | None] = ContextVar("selected", default=None)


@dataclass(frozen=True)
class Gpu:
    name: str
    precision: str  # the fastest that it computes in
    memory: int  # bytes

    @classmethod
    def nvidia(cls, name: str, capability: float, memory: int) -> Gpu:
        """Tensor cores compute in float16 from compute capability 7, and in bfloat16 from 8."""
        if capability >= 8:
            return cls(name, "bfloat16", memory)
        return cls(name, "float16" if capability >= 7 else "float32", memory)


@dataclass(frozen=True)
class Hardware:
    """Where a run computes, in what precision, and on how many devices."""

    backend: Backend
    device: str  # "cpu" or "gpu"
    name: str
    precision: str
    xla: bool
    deterministic: bool = False
    memory: int = 0  # bytes, of the smallest GPU
    replicas: int = 1
    distribution: Any = None  # the backend's own way to spread a run over devices, with a `scope()`

    @property
    def on_gpu(self) -> bool:
        return self.device == "gpu"

    def __str__(self) -> str:
        copies = f"{self.replicas} × " if self.replicas > 1 else ""
        kind = "GPU" if self.on_gpu else f"CPU, {process.cores()} cores"
        modes = ", XLA" * self.xla + ", deterministic" * self.deterministic
        return f"{copies}{self.name} ({kind}), {self.backend.name}, {self.precision}{modes}"

    def record(self) -> dict[str, Any]:
        names = ("device", "name", "precision", "xla", "deterministic", "replicas")
        return {name: getattr(self, name) for name in names} | {"cores": process.cores(), "backend": self.backend.name}

    def scope(self) -> AbstractContextManager[Any]:
        """Variables made in here live on every device of the run."""
        return self.distribution.scope() if self.distribution else nullcontext()

    def placed(self) -> AbstractContextManager[Any]:
        """Keeps this thread off a GPU that is present, if the run asked for the CPU."""
        avoids_gpu = not self.on_gpu and self.replicas == 1 and self.backend.gpus
        return keras.device("cpu") if avoids_gpu else nullcontext()

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Surrounds a run."""
        token = selected.set(self)
        try:
            with self.placed(), self.backend.running(self):
                yield
        finally:
            selected.reset(token)


@dataclass(frozen=True)
class AdamUpdate:
    """One AdamW update of the weights that share a learning rate and a weight decay."""

    weights: Sequence[keras.Variable]
    first_moments: Sequence[keras.Variable]
    second_moments: Sequence[keras.Variable]
    gradients: Sequence[Tensor]
    learning_rate: Tensor
    weight_decay: float  # decoupled
    betas: tuple[float, float]
    completed_steps: Tensor  # float32
    is_finite: Tensor | None = None  # with loss scaling: 1, or 0 for a skipped step, whose learning rate is 0 too
    epsilon: float = 1e-8

    @property
    def effective_betas(self) -> list[Tensor]:
        """`betas`, or ones in a skipped step, which must leave the moments unchanged."""
        return [beta if self.is_finite is None else 1 - (1 - beta) * self.is_finite for beta in self.betas]

    @property
    def beta_powers(self) -> list[Tensor]:
        return [beta ** (self.completed_steps + 1) for beta in self.betas]


def is_plain_norm(layer: keras.Layer) -> bool:
    """Whether a framework's own kernel for batch norm does all that the layer does."""
    return type(layer) is keras.layers.BatchNormalization and not getattr(layer, "renorm", False)


@dataclass(frozen=True)
class Maps:
    """The shapes, without the batch, that a layer takes in training. They differ when the images grow."""

    full: tuple[int, ...]
    smallest: tuple[int, ...]

    @classmethod
    def of(cls, x: Tensor, grow: tuple[float, ...] = ()) -> Maps:
        *sides, channels = (each or 0 for each in x.shape[1:] or (0,))
        return cls((*sides, channels), (*(int(side * min((1, *grow))) for side in sides), channels))


class Backend(ABC):
    name: ClassVar[str]
    gpu_extra: ClassVar[str]  # the extra that installs its support for GPUs on Linux
    exports: ClassVar[bool] = False
    tensor_list: ClassVar[type[TensorList]] = TensorList
    is_quick_in_cpu_bfloat16 = False

    @property
    @abstractmethod
    def gpus(self) -> list[Gpu]: ...

    def uses_xla(self, on_gpu: bool, wanted: bool | None, deterministic: bool) -> bool:
        return False

    def spread(self, hardware: Hardware) -> Hardware:
        """The same, over every device of its kind."""
        return hardware

    def running(self, hardware: Hardware) -> AbstractContextManager[Any]:
        """The framework's own settings for a run, such as determinism."""
        return nullcontext()

    def true_float32(self) -> AbstractContextManager[Any]:
        """Recent GPUs otherwise round float32 to TF32 in products, which moves a probability by up to 0.004."""
        return nullcontext()

    def without_gradients(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def without_random_values(self) -> AbstractContextManager[Any]:
        """Weights made in here are about to be overwritten, so they may start at zero if that is quicker."""
        return nullcontext()

    def keep_compiled(self, hardware: Hardware) -> None:  # noqa: B027
        """From now on, keep what is compiled for the GPU in the cache."""

    def to_device(self, array: np.ndarray) -> Tensor:
        return keras.ops.convert_to_tensor(array)

    def copy_values(self, variables: Sequence[keras.Variable]) -> list[Tensor]:
        """Return the current values on one device, as tensors that further training leaves unchanged."""
        return [keras.ops.copy(variable.value) for variable in variables]

    @abstractmethod
    def make_train_function(
        self, trainer: keras.Model, hardware: Hardware, sample_blocks: Sequence[StepBlock]
    ) -> TrainFunction:
        """Return a function that runs `trainer.train_step` on each step of a block, without waiting for the device.

        Args:
            trainer: The `Trainer`, compiled.
            hardware: The devices of the run.
            sample_blocks: A block of each signature that the run will use. Only their shapes and dtypes are meaningful.
        """

    def make_training_forward(self, network: keras.Model) -> Callable[[Tensor], Tensor]:
        """Return a function from float32 images to the output of `network`, a flat training copy, in training mode."""
        return lambda images: inputs.call(network, images, training=True)

    def call_model(self, model: keras.Model, images: np.ndarray) -> Tensor:
        """Return the inference output of `model` for float32 `images`, computed by its own layers."""
        return inputs.call(model, self.to_device(images))

    def compile(self, network: keras.Model, shape: Shape, finish: Finish, hardware: Hardware) -> Forward:
        """A fast function from a uint8 batch to `finish(network(batch))`, which follows the weights as they change."""

        def run(images: np.ndarray) -> Tensor:
            with self.without_gradients():
                return finish(inputs.call(network, keras.ops.cast(self.to_device(images), "float32")))

        return run

    def frozen(
        self, network: keras.Model, shape: Shape, finish: Finish, hardware: Hardware, precision: str
    ) -> Forward | None:
        """Like `compile`, but faster, for a graph whose weights stay as they are. None if there is no such way."""
        return None

    @abstractmethod
    def gradient(self, function: Callable[[Tensor], tuple[Tensor, Tensor]], x: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient of the function's first result, and its second result."""

    def sum_over_replicas(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return the all-reduced `tensors`, on a backend whose replicas each run their own step."""
        return tensors

    def sync_batch_norm(self, network: keras.Model, hardware: Hardware) -> None:  # noqa: B027
        """Average the moving statistics that each replica keeps separately."""

    def is_beyond_xla(self, error: Exception) -> bool:
        """Whether it says that an operation has no kernel in XLA, on a backend that can do without."""
        return False

    def has_lost_a_worker(self, error: Exception) -> bool:
        return False

    def training_layer(self, layer: keras.Layer, maps: Maps, hardware: Hardware) -> type | None:
        """A class that trains faster than the layer's own, from the same config."""
        return None

    def batch_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the matrix products of two rank-3 tensors with the same batch size."""
        return left @ right

    def batch_matrix_polynomial(self, matrices: Tensor, linear: float, quadratic: float) -> Tensor:
        """Return `linear·M + quadratic·M²` for each square matrix M of a rank-3 tensor."""
        return linear * matrices + quadratic * self.batch_matmul(matrices, matrices)

    def apply_adam(self, update: AdamUpdate) -> None:
        """Update the weights and their moments in place."""
        beta_1, beta_2 = update.effective_betas
        beta_1_power, beta_2_power = update.beta_powers
        step_size = update.learning_rate * (1 - beta_2_power) ** 0.5 / (1 - beta_1_power)
        retained_fraction = 1 - update.learning_rate * update.weight_decay
        for weight, first_moment, second_moment, gradient in zip(
            update.weights, update.first_moments, update.second_moments, update.gradients, strict=True
        ):
            first_moment.assign(beta_1 * first_moment.value + (1 - beta_1) * gradient)
            second_moment.assign(beta_2 * second_moment.value + (1 - beta_2) * gradient * gradient)
            direction = first_moment.value / (keras.ops.sqrt(second_moment.value) + update.epsilon)
            weight.assign(weight.value * retained_fraction - step_size * direction)
