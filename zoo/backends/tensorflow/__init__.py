"""TensorFlow, with faster kernels than Keras picks, on one device, several, or several machines."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from zoo import internals, process
from zoo.backends.base import AdamUpdate, Backend, Finish, Forward, Gpu, Hardware, Maps
from zoo.backends.cluster import cluster
from zoo.backends.step_block import StepBlock, TrainFunction
from zoo.backends.tensorflow.fast_layers import (
    FastDepthwise,
    FlatAttention,
    FusedBatchNorm,
    PaddedConv,
    PatchConv,
    SmallMapConv,
    is_plain_conv,
)
from zoo.backends.tensorflow.frozen import Kernels
from zoo.backends.tensorflow.fused_layers import FusedActivation, FusedDense, FusedLayerNorm
from zoo.backends.tensorflow.train_function import make_train_function
from zoo.backends.tensorflow.winograd import WinogradConv
from zoo.errors import ZooError, first_line
from zoo.lazy import keras, tf
from zoo.models import graph, inputs
from zoo.models.blocks import Tensor
from zoo.resize import Shape

_SECONDS_WITHOUT_A_PEER = 120


class TensorFlow(Backend):
    name, gpu_extra, exports = "tensorflow", "cuda", True
    is_quick_in_cpu_bfloat16 = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"

    _switching = threading.RLock()

    @functools.cached_property
    def gpus(self) -> list[Gpu]:
        if not (cards := tf.config.get_visible_devices("GPU")):
            return []
        with tf.compat.v1.Session(graph=tf.Graph()) as session:  # nothing else tells how much memory it may use
            memory = min(each.memory_limit_bytes for each in session.list_devices() if each.device_type == "GPU")
        details = map(tf.config.experimental.get_device_details, cards)
        return [
            Gpu.nvidia(each.get("device_name", "GPU"), each.get("compute_capability", (0,))[0], memory)
            for each in details
        ]

    def uses_xla(self, on_gpu: bool, wanted: bool | None, deterministic: bool) -> bool:
        """TensorFlow's promise of determinism does not cover XLA."""
        return not deterministic and (on_gpu if wanted is None else wanted)

    def spread(self, hardware: Hardware) -> Hardware:
        if strategy := _strategy(hardware.device, os.environ.get("TF_CONFIG")):
            # XLA cannot compile the exchange of gradients.
            return replace(hardware, xla=False, replicas=strategy.num_replicas_in_sync, distribution=strategy)
        return hardware

    @contextmanager
    def running(self, hardware: Hardware) -> Iterator[None]:
        with ExitStack() as undo:
            if hardware.deterministic and not process.is_deterministic():
                tf.config.experimental.enable_op_determinism()
                undo.callback(internals.disable_op_determinism)
                if not hardware.on_gpu:  # the order in which parallel operations end decides the order of their sum
                    undo.enter_context(tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"))
            yield

    @contextmanager
    def true_float32(self) -> Iterator[None]:
        with self._switching:  # the setting is the whole process's
            before = tf.config.experimental.tensor_float_32_execution_enabled()
            tf.config.experimental.enable_tensor_float_32_execution(False)
            try:
                yield
            finally:
                tf.config.experimental.enable_tensor_float_32_execution(before)

    def without_random_values(self) -> AbstractContextManager[Any]:
        def create(next_creator: Callable[..., Any], **settings: Any) -> Any:
            if settings["trainable"] and settings["shape"] is not None:
                settings["initial_value"] = lambda: tf.zeros(settings["shape"], settings["dtype"])
            return next_creator(**settings)

        return tf.variable_creator_scope(create)

    def to_device(self, array: np.ndarray) -> Tensor:
        """TensorFlow keeps int32 on the host, and leaves a new constant there until an operation reads it."""
        return tf.identity(array.astype(np.int64) if array.dtype == np.int32 else array)

    def copy_values(self, variables: Sequence[keras.Variable]) -> list[Tensor]:
        """Reading a variable gives a snapshot, which TensorFlow copies only if the variable is written later."""
        return [variable.value.read_value() for variable in variables]

    def make_train_function(
        self, trainer: keras.Model, hardware: Hardware, sample_blocks: Sequence[StepBlock]
    ) -> TrainFunction:
        return make_train_function(trainer, hardware, sample_blocks)

    def compile(self, network: keras.Model, shape: Shape, finish: Finish, hardware: Hardware) -> Forward:
        return _traced(lambda images: finish(inputs.call(network, images)), shape, hardware)

    def frozen(
        self, network: keras.Model, shape: Shape, finish: Finish, hardware: Hardware, precision: str
    ) -> Forward | None:
        nodes = graph.trace(network, shape)
        kernels = Kernels(nodes, precision)

        def run(images: Tensor) -> Tensor:
            batch = inputs.arranged(images, inputs.taken_shape(network), keras.ops)
            return finish(tf.cast(graph.run(nodes, batch, kernels), "float32"))

        return _traced(run, shape, hardware)

    def gradient(self, function: Callable[[Tensor], tuple[Tensor, Tensor]], x: Tensor) -> tuple[Tensor, Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            total, other = function(x)
        return tape.gradient(total, x), other

    def sum_over_replicas(self, tensors: list[Tensor]) -> list[Tensor]:
        if not tf.distribute.has_strategy():
            return tensors
        return tf.distribute.get_replica_context().all_reduce("SUM", tensors)

    def sync_batch_norm(self, network: keras.Model, hardware: Hardware) -> None:
        for weight in network.non_trainable_weights if hardware.distribution else ():
            if weight.name.startswith("moving_"):
                own = hardware.distribution.run(lambda each: each.read_value(), args=(weight.value,))
                weight.value.assign(hardware.distribution.reduce("MEAN", own, axis=None))

    def is_beyond_xla(self, error: Exception) -> bool:
        signs = ("Detected unsupported operations", "tf2xla conversion failed")
        return isinstance(error, tf.errors.OpError) and any(sign in error.message for sign in signs)

    def has_lost_a_worker(self, error: Exception) -> bool:
        errors = tf.errors
        silence = errors.UnavailableError | errors.DeadlineExceededError | errors.AbortedError | errors.CancelledError
        return bool(cluster()) and isinstance(error, silence)

    def training_layer(self, layer: keras.Layer, maps: Maps, hardware: Hardware) -> type | None:
        if hardware.xla:
            return None
        if is_plain_conv(layer) and not hardware.on_gpu:
            # 16 bits would not bear Winograd's rounding.
            convs: list[Any] = [WinogradConv] if hardware.precision == "float32" else []
            convs += [SmallMapConv, PaddedConv, PatchConv]
            return next((kind for kind in convs if kind.suits(layer, maps)), None)
        kinds: list[Any] = [FusedBatchNorm]
        if not hardware.on_gpu:
            kinds += [FastDepthwise, FlatAttention]
            # These use XLA, which is tested on Linux alone.
            if sys.platform == "linux" and not hardware.deterministic and hardware.replicas == 1:
                kinds += [FusedActivation, FusedDense, FusedLayerNorm]
        return next((kind for kind in kinds if kind.suits(layer)), None)

    def apply_adam(self, update: AdamUpdate) -> None:
        beta_1, beta_2 = update.effective_betas
        beta_1_power, beta_2_power = update.beta_powers
        for weight, first_moment, second_moment, gradient in zip(
            update.weights, update.first_moments, update.second_moments, update.gradients, strict=True
        ):
            if update.weight_decay:
                weight.assign(weight.value * (1 - update.learning_rate * update.weight_decay))
            tf.raw_ops.ResourceApplyAdam(
                var=weight.value.handle,
                m=first_moment.value.handle,
                v=second_moment.value.handle,
                grad=gradient,
                lr=update.learning_rate,
                beta1=beta_1,
                beta2=beta_2,
                beta1_power=beta_1_power,
                beta2_power=beta_2_power,
                epsilon=update.epsilon,
            )


def _traced(function: Finish, shape: Shape, hardware: Hardware) -> Forward:
    def on_bytes(images: Tensor) -> Tensor:
        return function(tf.cast(images, "float32"))

    signature, xla = [tf.TensorSpec((None, *shape), "uint8")], hardware.on_gpu and hardware.xla
    traced = tf.function(on_bytes, signature, autograph=False, jit_compile=xla)
    with process.hushed():
        traced.get_concrete_function()
    # oneDNN's convolution with a fused sum keeps a call's buffers in the kernel, so two calls at once mix them up.
    turn = nullcontext() if xla else threading.Lock()

    def run(images: np.ndarray) -> Tensor:
        nonlocal traced, turn, xla
        try:
            with turn:
                return traced(images)
        except tf.errors.OpError as error:
            if not (xla and hardware.backend.is_beyond_xla(error)):
                raise
        traced, turn, xla = _traced(function, shape, replace(hardware, xla=False)), nullcontext(), False
        return traced(images)

    return run


@functools.cache
def _strategy(device: str, _tf_config: str | None) -> Any:
    if cluster():
        options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=_SECONDS_WITHOUT_A_PEER)
        try:
            return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        except RuntimeError as error:
            raise ZooError(f"With TF_CONFIG set, train before any other use of Keras: {first_line(error)}") from error
    devices = [each.name for each in tf.config.list_logical_devices(device.upper())]
    return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else None


BACKEND = TensorFlow()
