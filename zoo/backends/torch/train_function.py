"""A block of training steps in PyTorch, run eagerly and without waiting for the device."""

from __future__ import annotations

from zoo.backends.step_block import Batch, StepBlock, assemble_batch
from zoo.lazy import keras, torch
from zoo.models.blocks import Tensor


class TorchTrainFunction:
    """A `TrainFunction` that computes the metrics' results once for each block, not in every step."""

    def __init__(self, trainer: keras.Model, device: torch.device) -> None:
        self._trainer, self._device = trainer, device
        self._weights = trainer.trainable_weights
        self._loss_metric = next(metric for metric in trainer.metrics if metric.name == "loss")

    def __call__(self, block: StepBlock) -> dict[str, Tensor]:
        inputs = {name: torch.as_tensor(values, device=self._device).unbind() for name, values in block.inputs.items()}
        step_logs = []
        self._trainer.train()  # for PyTorch modules inside the model
        try:
            for index, seed in enumerate(block.seeds):
                self._set_seed(seed)
                step_inputs = {name: values[index] for name, values in inputs.items()}
                step_logs.append(self._run_step(assemble_batch(step_inputs, block.dataset, _gather)))
        finally:
            self._trainer.eval()
        block_logs = {name: torch.stack([logs[name] for logs in step_logs]) for name in step_logs[0]}
        self._loss_metric.update_state(block_logs["loss"])
        epoch_means = self._trainer.get_metrics_result()
        return block_logs | {name: mean.expand(len(block.steps)) for name, mean in epoch_means.items()}

    def _set_seed(self, seed: int) -> None:
        """Keras's dropout uses PyTorch's global generator."""
        torch.default_generator.manual_seed(seed)
        if self._device.type != "cpu":
            torch.get_device_module(self._device).manual_seed(seed)

    def _run_step(self, batch: Batch) -> dict[str, Tensor]:
        """Update the weights, and return the batch's loss and its per-example logs."""
        trainer, optimizer = self._trainer, self._trainer.optimizer
        features, labels = batch
        with torch.enable_grad():
            logits = trainer(features, training=True)
            loss = trainer.compute_loss(features, labels, logits)
            parameters = [weight.value for weight in self._weights]
            gradients = torch.autograd.grad(optimizer.scale_loss(loss), parameters, allow_unused=True)
        with torch.no_grad():
            # The multi-tensor kernels need each gradient in the memory layout of its weight.
            gradients = [None if gradient is None else gradient.contiguous() for gradient in gradients]
            optimizer.apply(gradients, self._weights)
            return {"loss": loss.detach()} | trainer.update_task_metrics(labels, logits)


def _gather(images: Tensor, indices: Tensor) -> Tensor:
    return images.index_select(0, indices)
