"""What a frozen backbone sees in each image, computed once and cached."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from zoo import console
from zoo.backends import hardware
from zoo.batching import in_parallel
from zoo.data import cache
from zoo.data.dataset import Split
from zoo.inference.keras_runtime import frozen
from zoo.inference.runtime import batch_size_for, gpu_batch_size_for
from zoo.lazy import keras
from zoo.models import copying, probing
from zoo.resize import Resize

_FEW_WEIGHTS = 10**6


class Features:
    def __init__(self, backbone: keras.Model, resize: Resize, precision: str = "float32") -> None:
        self.backbone, self.resize, self._is_large = backbone, resize, backbone.count_params() > _FEW_WEIGHTS
        self.precision = precision if self._is_large else "float32"  # a small one would gain nothing

    @cached_property
    def _run(self) -> Callable[[np.ndarray], np.ndarray]:
        return frozen(self.backbone, self.resize.shape, precision=self.precision)

    @cached_property
    def _identity(self) -> str:
        if copying.has_own_code(self.backbone):  # a config says nothing of such code
            design = probing.answers(self.backbone, probing.pictures(self.resize.shape)).tobytes()
        else:
            design = self.backbone.to_json().encode()
        digest = hashlib.sha1(design, usedforsecurity=False)
        for weight in self.backbone.get_weights():
            digest.update(np.ascontiguousarray(weight).data)
        return digest.hexdigest()

    def of(self, split: Split, *, keep: bool = True) -> np.ndarray:
        size, device = batch_size_for(self.resize), hardware.current()
        if device.on_gpu:
            size = gpu_batch_size_for(self.resize, device.memory)
        elif self._is_large:  # its weights are read once a batch, which then outweighs the cache
            size = max(size, min(32, 2**20 // self.resize.area))

        def batches() -> Iterator[np.ndarray]:
            # A GPU computes one batch while another is on its way there or back.
            run, decoded = self._run, split.batches(self.resize, size, keep=False)
            computed = in_parallel(run, decoded, workers=2) if device.on_gpu else map(run, decoded)
            return console.track(computed, -(-len(split) // size), f"Features of {split.name}")

        if not keep:
            return np.concatenate(list(batches()))
        rows = split.rows.tobytes()
        name = cache.name("features", self._identity, self.resize, self.precision, split.images.fingerprint, rows)
        shape = (len(split), self.backbone.outputs[0].shape[-1])
        cached = cache.array(name, shape, np.float32, batches)
        return cache.make_temporary_array(shape, np.float32, batches) if cached is None else cached
