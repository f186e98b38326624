"""`zoo.audit`: a dataset's duplicates, leaks and likely wrong labels, found without a trained model."""

from __future__ import annotations

import csv
import io
from dataclasses import asdict, astuple, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from zoo import console
from zoo.backends import hardware
from zoo.data.dataset import Dataset
from zoo.data.likeness.grouping import grouped
from zoo.data.sources import Data, open_dataset
from zoo.data.splits import require_classes
from zoo.files import PathLike, check_output, delivered
from zoo.inference.scoring import score_of
from zoo.insight import html
from zoo.insight.duplicates import Located, Pair, find_pairs
from zoo.pretrained.loading import ModelSource
from zoo.resize import OWN, Resize
from zoo.training.config.recipe import Recipe
from zoo.training.config.request import Request
from zoo.training.methods import solved_head

_MOST_SHOWN, _SIDE = 120, 160


@dataclass(frozen=True)
class Finding:
    kind: str  # "leak", "duplicate" or "wrong label"
    split: str
    image: str
    label: str
    reason: str
    other_label: str  # the other image's, or the one that this image seems to deserve
    other_split: str | None = None
    other_image: str | None = None
    probability: float | None = None  # of the label, where that is in doubt


@dataclass(frozen=True, repr=False)
class Audit:
    """Each list starts with the most suspect."""

    leaks: list[Finding]
    duplicates: list[Finding]
    wrong_labels: list[Finding]
    images: int
    labels_checked: int
    html: str = ""
    path: Path | None = None
    csv_path: Path | None = None

    def __repr__(self) -> str:
        counts = (f"{name}={len(getattr(self, name))}" for name in ("leaks", "duplicates", "wrong_labels"))
        return f"Audit({', '.join(counts)})"

    @property
    def csv(self) -> str:
        stream = io.StringIO()
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(each.name for each in fields(Finding))
        for finding in (*self.leaks, *self.duplicates, *self.wrong_labels):
            writer.writerow(
                console.spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in astuple(finding)
            )
        return stream.getvalue()

    def as_dict(self) -> dict[str, Any]:
        paths = {name: (path := getattr(self, name)) and str(path) for name in ("path", "csv_path")}
        return {name: value for name, value in asdict(self).items() if name != "html"} | paths


def audit(
    data: Data | None = None,
    out: PathLike | None = None,
    *,
    base: ModelSource | None = None,
    effort: str | None = None,
    data_dir: PathLike | None = None,
    label_key: str | None = None,
    label_pattern: str | None = None,
    image_key: str | None = None,
    group_key: str | None = None,
    group_pattern: str | None = None,
    force: bool = False,
    quiet: bool = False,
) -> Audit:
    """Find near duplicates, leaks between splits, and likely wrong labels in the training data.

    Args:
        data, data_dir, label_key, label_pattern, image_key, group_key, group_pattern: As for `evaluate`.
        out: An .html file to write the page to. The same name with .csv gets the lists.
        base, effort: The pretrained network whose features judge the labels, as for `finetune`.
        force: Replace those files.
        quiet: Show no progress.

    Returns:
        The `leaks`, `duplicates` and `wrong_labels`, and their `html` and `csv`.
    """
    target = None if out is None else check_output(out, suffix=".html", force=force)
    csv_target = target and check_output(target.with_suffix(".csv"), force=force)
    keys = {
        "label_key": label_key,
        "image_key": image_key,
        "group_key": group_key,
        "group_pattern": group_pattern,
        "label_pattern": label_pattern,
    }
    request = Request.of(Recipe(effort="default", class_weight="none"), keys | {"effort": effort}, base=base)
    with console.quiet(quiet):
        dataset = open_dataset(data, request.recipe.data_keys(data_dir))
        require_classes(dataset)
        pairs = find_pairs(dataset, thorough=True)
        doubtful, checked = _doubtful_labels(dataset, request)
    leaks, copies = ([pair for pair in pairs if pair.is_leak == wanted] for wanted in (True, False))
    found = Audit(
        leaks=[_finding(pair, dataset.class_names) for pair in leaks],
        duplicates=[_finding(pair, dataset.class_names) for pair in copies],
        wrong_labels=[finding for finding, _ in doubtful],
        images=sum(len(split) for split in dataset.splits.values() if split.labelled),
        labels_checked=checked,
    )
    shown = [each for pair in leaks[:_MOST_SHOWN] + copies[:_MOST_SHOWN] for each in (pair.one, pair.other)]
    found = replace(found, html=_page(dataset.name, found, shown + [place for _, place in doubtful[:_MOST_SHOWN]]))
    if target and csv_target:
        with delivered(target, force=force) as page, delivered(csv_target, force=force) as table:
            page.draft.write_text(found.html, "utf-8")
            table.draft.write_text(found.csv, "utf-8-sig")  # without the mark, Excel misreads accents
        found = replace(found, path=page.path, csv_path=table.path)
    return found


def _finding(pair: Pair, names: tuple[str, ...]) -> Finding:
    one, other, kind = pair.one, pair.other, "leak" if pair.is_leak else "duplicate"
    return Finding(
        kind,
        one.split.name,
        one.name,
        one.label(names),
        pair.relation,
        other.label(names),
        other.split.name,
        other.name,
    )


def _doubtful_labels(dataset: Dataset, request: Request) -> tuple[list[tuple[Finding, Located]], int]:
    """The training images that a head fitted to all the others gets wrong, and how many were judged."""
    train, names = grouped(dataset).with_role("train"), dataset.class_names
    assert train
    # Other shots of an object are good evidence for its label. Only its copies are left out with it.
    copies = train.copies if train.stated_groups.max() < 0 else train.digests
    train = replace(train, found=np.stack([copies, copies], 1))
    solved = solved_head.solve(request, train, names, hardware.current(), predict_all=True)
    predictions = solved.head.all_left_out
    checked_count = len(predictions.indices) if predictions else 0
    if checked_count < len(train):
        console.note(
            f"Cannot check {len(train) - checked_count:,} of {len(train):,} training labels: "
            "their class has no other distinct image, or the image has thousands of copies."
        )
    if predictions is None:
        return [], 0
    judged = train.subset(predictions.indices)
    result = score_of(solved.model.card, judged, predictions.batches)
    doubtful = []
    for position in result.doubted().tolist():
        place, deserved = Located(judged, position), judged.task.text(result.predictions[position], names)
        probability = round(float(result.likelihoods[position]), 6)
        finding = Finding(
            "wrong label",
            train.name,
            place.name,
            place.label(names),
            "looks like another class",
            deserved,
            probability=probability,
        )
        doubtful.append((finding, place))
    return doubtful, len(judged)


def _page(name: str, found: Audit, shown: list[Located]) -> str:
    pictures, side = {}, _SIDE
    for each in shown:
        height, width, channels = each.split.images.shape
        side = min(_SIDE, max(height, width))
        resize = Resize(side, side, channels, mode="pad", value_range=OWN)
        pixels = each.split.reader(resize, keep=False)(np.array([each.position]))[0]
        pictures[each.split.name, each.name] = html.image_uri(html.as_image(pixels))
    return html.render("audit.html", name=name, audit=found, pictures=pictures, most=_MOST_SHOWN, small=side <= 64)
