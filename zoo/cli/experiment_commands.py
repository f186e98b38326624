"""`zoo compare` and `zoo lr-find`."""

from typing import Annotated

from typer import Context, Option

import zoo
from zoo.cli import options
from zoo.cli.printing import compact, print_json, print_table, title
from zoo.console import plain


@options.command(options.reading_data)
def compare(
    context: Context,
    data: options.DataOrSample = None,
    model: Annotated[list[str] | None, Option(help="NAME, NAME:option=value,... or a file, to train.")] = None,
    base: Annotated[list[str] | None, Option(help="A model to fine-tune, or fast, default or best.")] = None,
    seeds: Annotated[int, Option(help="Runs of each model.")] = 3,
    epochs: Annotated[int, Option(help="The budget of every model.")] = 5,
    size: options.Size = None,
    batch_size: options.BatchSize = None,
    optimizer: options.Optimizer = None,
    learning_rate: options.LearningRate = None,
    flip: options.Flip = None,
    shift: options.Shift = None,
    validation: options.Validation = None,
    out: options.Plot = None,
    force: options.Force = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Train or fine-tune two or more models on the same data, and rank them on validation data."""
    found = zoo.compare(data, model or [], bases=base or [], **options.arguments(context, "model", "base"))
    if as_json:
        print_json(found.as_dict())
        return
    rows = [
        (
            entry.model,
            f"{entry.accuracy:.2%}" + ("" if entry.spread is None else f" ± {100 * entry.spread:.2f}"),
            f"{100 * entry.gap:+.1f}",
            compact(entry.parameters),
            compact(entry.multiply_adds),
            f"{entry.seconds:.1f}",
            "best" if not rank else "within the noise of the best" if entry.within_noise else "worse",
        )
        for rank, entry in enumerate(found.entries)
    ]
    header = ("Model", "Validation", "Train gap", "Parameters", "Multiply-adds", "Seconds", "")
    print_table(header, rows, right=range(1, 6))
    budget = f" after {found.epochs} epochs, {found.seeds} seeds," if model else " on"
    print(f"{title(found.metric)}{budget} {found.examples:,} images of split '{plain(found.split)}'")


@options.command(options.reading_data, options.describing_a_start)
def lr_find(
    context: Context,
    data: options.DataOrSample = None,
    model: options.ModelSpec = None,
    option: options.ModelOptions = None,
    optimizer: options.Optimizer = None,
    batch_size: options.BatchSize = None,
    size: options.Size = None,
    steps: Annotated[int, Option(help="How many rates to try, and the length of each short run.")] = 100,
    seed: options.Seed = None,
    out: options.Plot = None,
    force: options.Force = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Try a range of learning rates and suggest one."""
    name, model_options = options.model_and_options(model, option)
    arguments = options.arguments(context, "model")
    found = zoo.lr_find(data, model=name, model_options=model_options, **arguments)
    if as_json:
        print_json(found.as_dict())
    else:
        flags = f"--optimizer {found.optimizer} --learning-rate {found.suggestion:g}"
        beside = "the default" if found.suggestion == found.default else f"the default is {found.default:g}"
        print(f"Suggested for {plain(found.model)}: {flags} ({beside})")
