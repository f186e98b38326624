"""What a run trains on, where it computes, and who hears of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zoo import console
from zoo.backends.base import Hardware
from zoo.backends.cluster import is_chief
from zoo.data.splits import Partition
from zoo.errors import ZooError, as_list
from zoo.files import PathLike, as_path, check_output, require_free_space
from zoo.lazy import keras, tensorboard
from zoo.store.saving import estimate_file_bytes
from zoo.training.engine.checkpoints import Checkpoint


@dataclass(frozen=True)
class Job:
    data: Partition
    hardware: Hardware
    checkpoint: Checkpoint | None = None
    callbacks: Sequence[Any] = ()

    def announce(self) -> None:
        counts = self.data.record()["train_class_counts"]
        sizes = ", ".join(f"{name} {len(split):,}" for name, split in self.data.named.items())
        spread = f"{min(counts):,}" if min(counts) == max(counts) else f"{min(counts):,} to {max(counts):,}"
        console.note(f"Device  {self.hardware}")
        console.note(f"Data    {self.data.dataset.name}: {sizes}; {len(counts):,} classes of {spread} training images")

    def require_output_space(self, network: keras.Model) -> None:
        """Raise a ZooError before training if the output's disk cannot hold the weights of `network` in float32."""
        if self.checkpoint and is_chief():
            require_free_space(self.checkpoint.model_path, estimate_file_bytes(network))


def watchers(callbacks: Sequence[Any], log_folder: PathLike | None) -> list[Any]:
    """The user's callbacks, checked, and TensorBoard's."""
    callbacks = as_list("callbacks", callbacks, "[keras.callbacks.CSVLogger('log.csv')]")
    if strangers := [each for each in callbacks if not isinstance(each, keras.callbacks.Callback)]:
        raise ZooError(f"Each of callbacks must be a keras.callbacks.Callback; got {strangers[0]!r:.40}.")
    if log_folder is None or not is_chief():
        return callbacks
    folder = check_output(as_path("tensorboard", log_folder) / "train", force=True).parent
    _ = tensorboard.summary  # fails with the install command if TensorBoard is missing
    return [*callbacks, keras.callbacks.TensorBoard(str(folder), write_graph=False)]
