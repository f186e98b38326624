"""`zoo inspect`, `zoo report` and `zoo audit`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

import zoo
from zoo.cli import options
from zoo.cli.printing import print_json, print_score, print_table
from zoo.console import plain
from zoo.errors import ZooError, listing

if TYPE_CHECKING:
    from zoo.store.card import Card

_LONG_FIELDS = ("classes", "train_class_counts", "held_out")


@options.command()
def inspect(
    context: Context,
    model: Annotated[str, Argument(metavar="MODEL", help="A catalog name, NAME:option=value,... or a saved model.")],
    input_shape: options.InputShape = None,
    option: options.ModelOptions = None,
    image: Annotated[str | None, Option(metavar="FILE", help="Draw this image's feature maps, to --out.")] = None,
    out: options.Plot = None,
    force: options.Force = False,
    pixel_range: options.PixelRange = None,
    as_json: options.Json = False,
) -> None:
    """Show each layer's shape, cost and receptive field, and the model's card."""
    if image is not None and out is None:
        raise ZooError("--image and --out go together.")
    name, model_options = options.model_and_options(model, option)
    found = zoo.inspect(str(name), **options.arguments(context, "model"), **model_options)
    if as_json:
        print_json(found.as_dict())
        return

    def sizes(values: tuple[float, ...] | None, otherwise: str = "") -> str:
        return "×".join(f"{value:g}" for value in values) if values else otherwise

    header = ("Layer", "Type", "Output", "Parameters", "Multiply-adds", "Stride", "Receptive field")
    rows = [
        (
            row.name,
            row.type,
            sizes(row.output_shape),
            f"{row.parameters:,}",
            f"{row.multiply_adds:,}",
            sizes(row.stride),
            sizes(row.receptive_field, "all"),
        )
        for row in found.layers
    ]
    total = ("Total", "", "", f"{found.parameters:,}", f"{found.multiply_adds:,}", "", "")
    print_table(header, [("input", "", sizes(found.input_shape), "", "", "", ""), *rows, total], right=(2, 3, 4, 5, 6))
    if found.card:
        _print_card(found.card)


def _print_card(card: Card) -> None:
    def pairs(values: dict[str, object]) -> str:
        return ", ".join(f"{name} {value}" for name, value in values.items() if value and name not in _LONG_FIELDS)

    facts = {name: pairs(value) if isinstance(value, dict) else value for name, value in card.as_dict().items()}
    facts |= {
        "class_names": listing(card.class_names, 12),
        "history": None,
        "trained_on": f"{len(card.trained_on):,} images" if card.trained_on else None,
    }
    print()
    print_table(("Card", ""), [(name, value) for name, value in facts.items() if value not in (None, "")])


@options.command(options.reading_data, options.describing)
def report(
    context: Context,
    model: options.Model,
    data: options.DataOrSample = None,
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")] = "report.html",
    split: options.Split = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a page on how a model does and where it fails."""
    found = zoo.report(data=data, **options.arguments(context))
    if as_json:
        print_json({"model": model, **found.as_dict()})
    else:
        print_score(found.score)
        print(f"Saved {plain(found.path)}")


@options.command(options.reading_data)
def audit(
    context: Context,
    data: options.Data,
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write. FILE.csv gets the lists.")] = "audit.html",
    base: Annotated[str | None, Option(help="The pretrained model whose features judge the labels.")] = None,
    effort: Annotated[str | None, Option(metavar="fast|default|best", help="Chooses that model.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """List a dataset's near duplicates, leaks between splits and likely wrong labels."""
    found = zoo.audit(data, **options.arguments(context))
    if as_json:
        print_json(found.as_dict())
        return
    lists = {
        "Leaks between splits": found.leaks,
        "Near duplicates": found.duplicates,
        "Doubtful labels": found.wrong_labels,
    }
    rows = [(name, f"{len(each):,}", each[0].image if each else "") for name, each in lists.items()]
    print_table(("Finding", "Images", "Most suspect"), rows, right=(1,))
    print(f"Checked {found.labels_checked:,} training labels.")
    print(f"Saved {plain(found.path)} and {plain(found.csv_path)}")
