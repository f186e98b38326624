"""`zoo.report`: one self-contained page on how a model does, and where it fails."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from zoo.data.sources import Data
from zoo.data.sources.base import Keys
from zoo.data.unseen import scoring_split
from zoo.files import PathLike, check_output, delivered, is_path
from zoo.inference.evaluation import labelled_for
from zoo.inference.keras_runtime import FrozenRuntime
from zoo.inference.scoring import score
from zoo.insight import steadiness
from zoo.insight.duplicates import find_pairs
from zoo.pretrained import loading
from zoo.pretrained.description import Described, Description
from zoo.pretrained.loading import ModelSource
from zoo.tasks.score import Score

if TYPE_CHECKING:
    from zoo.plots import Figure


@dataclass(frozen=True)
class Report:
    score: Score
    shift_accuracies: list[float] = field(repr=False)
    duplicates: list[tuple[str, str]] = field(repr=False)
    suspect_labels: list[str] = field(repr=False)
    figures: dict[str, Figure] = field(repr=False)
    html: str = field(repr=False)
    path: Path | None = None

    def as_dict(self) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in ("shift_accuracies", "duplicates", "suspect_labels")}
        return {"path": self.path and str(self.path), **self.score.as_dict(), **found}


def report(
    model: ModelSource,
    data: Data | None = None,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    data_dir: PathLike | None = None,
    label_key: str | None = None,
    label_pattern: str | None = None,
    image_key: str | None = None,
    group_key: str | None = None,
    group_pattern: str | None = None,
    force: bool = False,
    **described: Unpack[Described],
) -> Report:
    """Score a Keras model, and study its mistakes.

    Args:
        model: As for `evaluate`, but not an export.
        data, split, data_dir, label_key, label_pattern, image_key, group_key, group_pattern: As for `evaluate`.
        out: An .html file to write the page to.
        force: Replace a file at `out`.
        **described: As for `evaluate`.

    Returns:
        The `score`, the findings, their `figures` and the page's `html`.
    """
    target = None if out is None else check_output(out, suffix=".html", force=force)
    loading.require_classifier(model)
    loaded = loading.with_card(model, Description.of(described))
    card = loaded.card
    dataset = labelled_for(card, data, Keys(data_dir, label_key, image_key, group_key, group_pattern, label_pattern))
    scored = scoring_split(dataset, split, card)
    runtime = FrozenRuntime(loaded)
    result, shifts = score(runtime, scored), steadiness.shift_accuracies(runtime, scored)
    pairs = [
        pair
        for pair in find_pairs(dataset, thorough=False)
        if scored.images in (pair.one.split.images, pair.other.split.images)
    ]
    suspects = result.suspects()
    from zoo.insight import page  # it imports Matplotlib

    title = Path(model).name if is_path(model) else loaded.network.name
    html, figures = page.render(title, dataset.name, loaded, scored, result, shifts, pairs, suspects)
    if target:
        with delivered(target, force=force) as delivery:
            delivery.draft.write_text(html, "utf-8")
        target = delivery.path
    named_pairs = [(pair.one.name, pair.other.name) for pair in pairs]
    return Report(result, shifts, named_pairs, list(map(scored.describe, suspects)), figures, html, target)
