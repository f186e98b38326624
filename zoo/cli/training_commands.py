"""`zoo train` and `zoo finetune`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

import zoo
from zoo.backends.cluster import is_chief
from zoo.cli import options
from zoo.cli.printing import print_json, print_score
from zoo.console import plain
from zoo.errors import listing

if TYPE_CHECKING:
    from zoo.training.run import Run


@options.command(options.running, options.reading_data, options.describing_a_start)
def train(
    context: Context,
    data: options.DataOrSample = None,
    recipe: Annotated[str | None, Option(help="A recipe's name, or your own .py file.")] = None,
    model: options.ModelSpec = None,
    option: options.ModelOptions = None,
    base: Annotated[str | None, Option(help="Fine-tune this model instead, as `zoo finetune` does.")] = None,
    epochs: options.Epochs = None,
    optimizer: options.Optimizer = None,
    adam_rate: Annotated[float | None, Option(help="With Muon, the rate for the weights that Adam has.")] = None,
    momentum: Annotated[float | None, Option(help="For adamw, its first beta.")] = None,
    schedule: Annotated[str | None, Option(help="linear, cosine, step or constant.")] = None,
    warmup: Annotated[float | None, Option(help="The share of the run over which the rate rises.")] = None,
    hold: Annotated[float | None, Option(help="The share of the run at the peak rate.")] = None,
    weight_decay: Annotated[float | None, Option(help="Decoupled, on kernels only.")] = None,
    label_smoothing: Annotated[float | None, Option(help="The share of each label spread over all classes.")] = None,
    first_layer_rate: Annotated[float | None, Option(help="The first layer's share of the rate.")] = None,
    muon_dense: Annotated[bool | None, Option(help="Let Muon update the hidden dense layers too.")] = None,
    freeze_norm: Annotated[bool | None, Option(help="Keep batch norm as it is.")] = None,
    shift: options.Shift = None,
    crop: Annotated[float | None, Option(help="Zoom in, losing up to this share of each side.")] = None,
    cutout: Annotated[int | None, Option(help="Hide a square of this side.")] = None,
    mixup: Annotated[float | None, Option(help="Blend pairs of images, with this alpha.")] = None,
    grow: Annotated[str | None, Option(metavar="S,S,...", help="The image's scale as the run goes on.")] = None,
    skip: Annotated[float | None, Option(help="After the first epoch, leave out this share of easy images.")] = None,
    patience: Annotated[int | None, Option(help="Stop after this many epochs without gain; keep the best.")] = None,
    tta: Annotated[bool | None, Option(help="Also score with shifted and mirrored views.")] = None,
    check: Annotated[bool, Option("--check", help="Fail if the recipe misses its expected accuracy.")] = False,
    xla: Annotated[bool | None, Option("--xla/--no-xla", help="Default: on for a GPU, off for a CPU.")] = None,
    as_json: options.Json = False,
) -> None:
    """Train a model and save it. Flags override the recipe."""
    arguments = {"recipe": context.obj} | options.arguments(context)
    arguments["model"], model_options = options.model_and_options(model, option)
    _print(zoo.train(data, model_options=model_options or None, **arguments), as_json)


@options.command(options.running, options.reading_data, options.describing_a_start)
def finetune(
    context: Context,
    data: options.Data,
    base: Annotated[
        str | None, Option(help="In place of the effort's: a name from `zoo list`, timm/NAME or a .keras file.")
    ] = None,
    epochs: Annotated[int | None, Option(help="Go on to train the backbone for this many epochs.")] = None,
    as_json: options.Json = False,
) -> None:
    """Adapt a pretrained model to your photos and save it."""
    _print(zoo.finetune(data, **options.arguments(context)), as_json)


def _print(run: Run, as_json: bool) -> None:
    if not is_chief():
        return
    if as_json:
        print_json(run.as_dict())
        return
    print_score(run.score)
    if averaged := run.card.metrics.get(f"{run.score.metric}_tta"):
        print(f"With {run.card.metrics['views']} views of each image: {averaged:.2%}")
    if run.card.recipe["threshold"] is not None or (run.card.thresholds and not run.card.task.has_thresholds):
        pairs = zip(run.card.class_names, run.card.thresholds, strict=True)
        print(f"Thresholds: {plain(listing(f'{name} {threshold:.3g}' for name, threshold in pairs))}")
    print(f"Saved {plain(run.path)}")
