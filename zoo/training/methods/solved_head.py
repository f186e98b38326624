"""A frozen backbone with a head that is solved for, and not trained."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from zoo import console
from zoo.backends.base import Hardware
from zoo.batching import chunks
from zoo.data.dataset import Split
from zoo.inference.features import Features
from zoo.inference.scoring import score_of
from zoo.lazy import keras
from zoo.models.registry import head as head_layer
from zoo.pretrained.hub import log_license
from zoo.pretrained.many_layers import PREFIX, with_many_layers
from zoo.store.card import Card
from zoo.store.carded_model import CardedModel
from zoo.tasks import numpy_ops
from zoo.tasks.base import Head
from zoo.tasks.emphasis import emphasis
from zoo.tasks.examples import Examples, floored
from zoo.tasks.score import Score
from zoo.training.config.request import Request
from zoo.training.methods.backbones import backbone_for

_MOST_HEAD_WEIGHTS = 2**24
_LENGTH = 4  # of a typical row of features as the head reads it, which suits training it further at the usual rates
_FEW = 100  # images, which are soon done in float32
_AT_ONCE, _STEP, _SAFETY = 2048, 24, 1.5
_MIN_RELATIVE_FREQUENCY = 0.5  # of each class among the unseen images, relative to its frequency among all


@dataclass(frozen=True)
class SolvedHead:
    model: CardedModel
    features: Features
    head: Head
    cross_validated: Score | None  # None if no class has two groups of images
    includes_seen_images: bool  # whether `cross_validated` covers images that the base was trained on

    def score(self, split: Split) -> Score:
        """In the features' precision wherever rounding cannot change the answer, and else in float32."""
        card, features = self.model.card, self.features
        exact = features if features.precision == "float32" else Features(features.backbone, features.resize)

        def batches() -> Iterator[np.ndarray]:
            # A multi-label prediction depends on every probability, not only on the leading ones.
            source = features if len(split) > _FEW and not card.task.has_thresholds else exact
            rows = source.of(split)
            for positions in chunks(np.arange(len(split)), _AT_ONCE):
                logits = self._logits(rows[positions[0] : positions[-1] + 1])
                if source is not exact:
                    self._settle_close_calls(logits, split.subset(positions), exact)
                yield getattr(numpy_ops, split.task.activation)(logits)

        return score_of(card, split, batches())

    def _logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.head.kernel + self.head.bias

    def _settle_close_calls(self, logits: np.ndarray, split: Split, exact: Features) -> None:
        """Make anew the logits with the narrowest lead, until the rest lead by more than rounding has moved any."""
        decision_logits = logits - np.log(np.clip(self.model.card.thresholds or 1, 1e-30, 1))
        rivals = np.argsort(-decision_logits, axis=1)[:, :3]
        leads = np.take_along_axis(decision_logits, rivals[:, :2], 1) @ [1, -1]
        order, largest = np.argsort(leads), np.inf
        for done, close in enumerate(chunks(order, _STEP)):
            if leads[close[0]] > _SAFETY * largest:
                return
            settled = self._logits(exact.of(split.subset(close), keep=False))
            changes = np.ptp(np.take_along_axis(settled - logits[close], rivals[close], 1), axis=1)
            logits[close], largest = settled, max(changes.max(), largest if done else 0)


def solve(
    request: Request,
    train: Split,
    names: tuple[str, ...],
    hardware: Hardware,
    predict_all: bool = False,
    check_backbone: Callable[[keras.Model], None] | None = None,
) -> SolvedHead:
    """Return the base of `request` with a head that is fitted to `train`.

    With `predict_all`, the head's `all_left_out` has a cross-validated prediction for every image.
    `check_backbone` may reject the base before its features are computed, which takes most of the time.
    """
    task = train.task
    base = backbone_for(request, train)
    log_license(base.card.base)
    if check_backbone:
        check_backbone(base.network)
    backbone, blocks = with_many_layers(base.network, _MOST_HEAD_WEIGHTS // len(names))
    features = Features(backbone, base.card.resize, hardware.precision)
    boosts = task.boosts(train.counts(len(names)), request.recipe.class_weight)
    examples = Examples(features.of(train), train.labels, len(names), train.groups, boosts)
    examples = replace(examples, emphasis=emphasis(examples, blocks, task))
    head = task.solve_head(examples, predict_all)
    left_out = train.subset(head.left_out_rows)
    thresholds = task.thresholds(request.recipe.goal, head.left_out, left_out.labels, names) or head.thresholds
    card = Card(names, features.resize, task, thresholds, base=base.card.base, trained_on=base.card.trained_on)
    is_scored = _select_scored_images(left_out, len(names))
    scored = left_out.subset(is_scored)
    result = score_of(card, scored, [head.left_out[is_scored]]) if scored else None
    verdict = _describe_cross_validation(result, int(scored.seen.sum()))
    console.note(f"Head    on {backbone.name} at {card.resize.height}×{card.resize.width}: {verdict}")
    metrics = {f"cross_validated_{task.score_type.metric}": result and result.value, "body_trained": False}
    network = _with_head(backbone, examples, head, task.activation)
    return SolvedHead(
        CardedModel(network, replace(card, metrics=metrics)), features, head, result, bool(scored.seen.any())
    )


def _select_scored_images(left_out: Split, class_count: int) -> np.ndarray:
    """Return a mask of the images for the cross-validated score.

    These are the images that the base was not trained on, if they represent every class. Otherwise, as when only one
    class is new, they are all the images.
    """
    class_counts = left_out.counts(class_count)
    unseen_counts = left_out.subset(~left_out.seen).counts(class_count)
    expected_counts = class_counts * unseen_counts.sum() / max(1, class_counts.sum())
    is_representative = (unseen_counts >= _MIN_RELATIVE_FREQUENCY * expected_counts).all()
    return ~left_out.seen if is_representative else np.ones(len(left_out), bool)


def _describe_cross_validation(score: Score | None, seen_count: int) -> str:
    """Return the cross-validated figure as text, with the classes that it lacks and the images that may inflate it."""
    if score is None:
        return "too few new images to cross-validate"
    text = f"{score.value:.1%} cross-validated"
    if not score.counts.all():
        text += f" on {np.count_nonzero(score.counts):,} of {len(score.class_names):,} classes"
    if seen_count:
        text += f", which may be optimistic: the base was trained on {seen_count:,} of these {score.examples:,} images"
    return text


def _with_head(backbone: keras.Model, examples: Examples, head: Head, activation: str) -> keras.Model:
    """Blocks differ in size by orders of magnitude, so a batch norm brings them to one scale."""
    mean, deviations = examples.moments
    scale = (_LENGTH * examples.emphasis / floored(deviations)).clip(1e-12)
    variances = (deviations + 0.1 / scale / np.sqrt(len(scale))) ** 2
    norm = keras.layers.BatchNormalization(center=False, epsilon=1e-12, dtype="float32", name=f"{PREFIX}norm")
    dense = head_layer(examples.classes, activation, dtype="float32")
    network = keras.Model(backbone.inputs[0], dense(norm(backbone.outputs[0])), name=backbone.name)
    norm.set_weights([scale * np.sqrt(variances + norm.epsilon), mean, variances])
    dense.set_weights([head.kernel / scale[:, None], head.bias + mean.astype(np.float64) @ head.kernel])
    return network
