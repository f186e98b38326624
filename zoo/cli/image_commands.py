"""`zoo predict` and `zoo embed`."""

from __future__ import annotations

import csv
import io
import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

import zoo
from zoo import console
from zoo.cli import options
from zoo.cli.printing import print_json
from zoo.console import plain, spreadsheet_id, spreadsheet_text
from zoo.errors import ZooError, listing
from zoo.pretrained.description import Described, Description

if TYPE_CHECKING:
    from zoo.inference.prediction import Prediction
    from zoo.store.card import Card

Paths = Annotated[list[str], Argument(metavar="PATH...", help="Image files, folders to walk, or tables of files.")]


def _reading_tables(
    data_dir: Annotated[str | None, Option(help="The folder of a table's images.")] = None,
    image_key: Annotated[str | None, Option(metavar="COLUMN", help="The table's column that gives the image.")] = None,
    id_key: Annotated[str | None, Option(metavar="COLUMN", help="The table's column to pass on as the id.")] = None,
) -> None: ...


@options.command(_reading_tables, options.describing)
def predict(
    context: Context,
    model: options.ModelOrExport,
    images: Paths,
    top: Annotated[int, Option(max=100_000, help="How many labels to give for each image.")] = 3,
    explain: Annotated[str | None, Option(metavar="DIR", help="Draw each image's class-activation map here.")] = None,
    force: options.Force = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, in UTF-8.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Label images. The exit status is 1 if any could not be read."""
    if as_csv and as_json:
        raise ZooError("Choose either --csv or --json.")
    if as_csv and isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, redirected output uses the ANSI code page
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    failures, drawn, changed_ids, several = 0, 0, [], False
    for position, prediction in enumerate(zoo.iter_predictions(**options.arguments(context, "as_csv"))):
        if as_csv:
            if not position:
                several = _card(context).task.has_thresholds
                _print_header(top, several, explain is not None)
            _print_csv(prediction, top, several, explain is not None)
            if prediction.id and spreadsheet_id(prediction.id) != prediction.id:
                changed_ids.append(prediction.id)
        elif as_json:
            print_json(prediction.as_dict())
        else:
            _print_row(prediction)
        sys.stdout.flush()
        failures += prediction.error is not None
        drawn += prediction.explanation is not None
    if changed_ids:
        console.note(f"Escaped, so that no spreadsheet runs them; --json has them as they are: {listing(changed_ids)}")
    if drawn:
        console.note(f"Saved {drawn:,} {'picture' if drawn == 1 else 'pictures'} in {explain}")
    if failures:
        console.note(f"{failures:,} of the files could not be read.")
        raise Exit(1)


def _card(context: Context) -> Card:
    """The runtime is kept, so the model is still opened only once."""
    from zoo.inference.opening import open_runtime

    said = {name: value for name, value in options.arguments(context).items() if name in Described.__annotations__}
    return open_runtime(context.params["model"], Description.of(said)).card


def _print_row(prediction: Prediction) -> None:
    answers = "  ".join(f"{probability:6.1%} {plain(label):<14}" for label, probability in prediction.top)
    if prediction.labels is not None:
        answers += f"  [{plain(', '.join(prediction.labels))}]"
    print(f"{answers or f'error: {plain(prediction.error)}'}  {plain(prediction.path or prediction.id)}")


def _print_header(top: int, several: bool, explained: bool) -> None:
    ranks = ["", *(f"_{rank}" for rank in range(2, top + 1))]
    names = ["path", *(name + rank for rank in ranks for name in ("label", "probability"))]
    names += ["labels", "error"] if several else ["error"]
    print(",".join(names + (["explanation", "id"] if explained else ["id"])))


def _print_csv(prediction: Prediction, top: int, several: bool, explained: bool) -> None:
    cells = [cell for label, probability in prediction.top for cell in (spreadsheet_text(label), f"{probability:.6f}")]
    cells += [""] * (2 * top - len(cells))
    texts = ["; ".join(prediction.labels or ())] if several else []
    texts += [prediction.error or ""]
    texts += [prediction.as_dict().get("explanation", "")] if explained else []
    row = [spreadsheet_text(prediction.path or ""), *cells, *map(spreadsheet_text, texts)]
    # Quotes mark the id as text, for the readers that heed them, without changing it.
    print(_csv_line(row), _csv_line([spreadsheet_id(prediction.id or "")], quoting=csv.QUOTE_ALL), sep=",")


def _csv_line(cells: list[str], **dialect: Any) -> str:
    csv.writer(line := io.StringIO(), **dialect).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


@options.command(_reading_tables, options.describing)
def embed(
    context: Context,
    model: options.Model,
    images: Paths,
    out: Annotated[str, Option(metavar="FILE.npz", help="Gets the embeddings, with each row's path and id.")],
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Save each image's features. The exit status is 1 if any could not be read."""
    from zoo.inference.embedding import embeddings

    found = embeddings(**options.arguments(context))
    if as_json:
        print_json({"model": model, **found.as_dict()})
    else:
        print(f"Saved {plain(found.path)}: {len(found.rows):,} images, {found.rows.shape[1]:,} features each")
    for name, reason in found.unreadable.items():
        console.note(f"Left out {name}: {reason}")
    if found.unreadable:
        raise Exit(1)
