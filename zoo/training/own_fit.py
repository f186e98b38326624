"""`zoo.dataset` and `zoo.save`: the ways into and out of one's own `model.fit`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from zoo import console
from zoo.data.dataset import Split, split_role
from zoo.data.likeness.trained_on import TrainedOn
from zoo.data.sources import Data, open_dataset
from zoo.data.sources.base import NAMING, Keys
from zoo.data.splits import Partition, partition
from zoo.errors import ZooError, listing, require_choice, require_number, require_switch, require_whole, unknown
from zoo.files import PathLike, check_output, delivered, is_path
from zoo.models import evidence
from zoo.models.inputs import RAW, checked_pixel_range
from zoo.pretrained import loading
from zoo.pretrained.description import Described, Description
from zoo.pretrained.loading import ModelSource
from zoo.resize import MODES, Range, Resize, Shape, image_shape
from zoo.store import saving
from zoo.store.carded_model import CardedModel
from zoo.training.training import MOST_IMAGES_TO_VALIDATE

if TYPE_CHECKING:
    from zoo.training.keras_batches import Batches

_USUAL_SIDE = 224


def dataset(
    data: Data | None = None,
    split: str = "train",
    *,
    size: int | Sequence[int] | None = None,
    batch_size: int = 32,
    resize: Literal["crop", "pad", "stretch"] = "stretch",
    pixel_range: Range = RAW,
    shuffle: bool | None = None,
    seed: int = 0,
    validation: float | None = None,
    data_dir: PathLike | None = None,
    label_key: str | None = None,
    label_pattern: str | None = None,
    image_key: str | None = None,
    group_key: str | None = None,
    group_pattern: str | None = None,
) -> Batches:
    """Batches for `model.fit`, `model.evaluate` and `model.predict`.

    Args:
        data, validation, data_dir, label_key, label_pattern, image_key, group_key, group_pattern: As for `train`.
        split: "train", "validation" or "test". Those that the data lacks are held out as `train` holds them out.
        size: A side, (height, width) or (height, width, channels). By default the pictures' own, up to 224.
        batch_size: Images in a batch. The last may have fewer.
        resize: How pictures of another shape are made to fit.
        pixel_range: The values of black and white, as the model was built for.
        shuffle: Give each epoch another order. By default, only for "train".
        seed: Seeds the order, never the split.

    Returns:
        A `keras.utils.PyDataset` with `class_names`, `num_classes`, `input_shape` and, unless it is shuffled,
        each image's `labels` and `names`.
    """
    if not isinstance(split, str):
        raise ZooError(f"split must be 'train', 'validation' or 'test'; got {split!r:.40}.")
    require_whole("batch_size", batch_size)
    require_whole("seed", seed, 0)
    require_choice("resize", resize, MODES)
    shuffle = split_role(split) == "train" if shuffle is None else shuffle
    require_switch("shuffle", shuffle)
    if validation is not None:
        require_number("validation", validation, below=1)
    sizes, pixel_range = _sizes(size), checked_pixel_range(pixel_range)
    keys = Keys(data_dir, label_key, image_key, group_key, group_pattern, label_pattern)
    parts = partition(open_dataset(data, keys), validation, most_validation=MOST_IMAGES_TO_VALIDATE)
    chosen, images = _part(parts, split), parts.train.images
    rule = Resize(*_shape(sizes, images.shape), mode=resize, value_range=images.value_range(parts.train.rows))
    from zoo.training.keras_batches import Batches

    return Batches(parts, chosen, keys, rule, pixel_range, int(batch_size), seed if shuffle else None)


def _sizes(size: object) -> tuple[int, ...]:
    if size is None:
        return ()
    sizes = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sizes) not in (2, 3):
        raise ZooError(f"size must be a side, (height, width) or (height, width, channels); got {size!r:.40}.")
    for each in sizes:
        require_whole("size", each)
    return sizes


def _shape(sizes: tuple[int, ...], pictures: Shape) -> Shape:
    sizes = sizes or (pictures if max(pictures[:2]) <= _USUAL_SIDE else (_USUAL_SIDE, _USUAL_SIDE))
    return image_shape((*sizes, pictures[2])[:3])


def _part(parts: Partition, name: str) -> Split:
    role, source = split_role(name), parts.dataset
    if role == "train":
        return parts.train
    # The data's own validation split keeps its name, though `train` scores on it for want of a test split.
    stands_in = source.with_role("validation") and not source.with_role("test")
    if role == "test" and stands_in:
        console.note(f"{source.name} has no test split, so these are its validation images. Stop early on 'holdout'.")
    if role == "test" or (role == "validation" and stands_in):
        return parts.test
    if role == "validation" or name == "holdout":
        return parts.require_validation(f"Split '{name}'")
    if name not in source.splits:
        raise unknown(f"split of {source.name}", name, {"train", "validation", "test", *source.splits})
    return source.split(name)


def save(
    model: ModelSource,
    out: PathLike,
    *,
    data: Batches | None = None,
    force: bool = False,
    **described: Unpack[Described],
) -> Path:
    """Write a classifier as one .keras file with its card. The file takes pixels from 0 to 255.

    Args:
        model: A `keras.Model`, which is left unchanged, or whatever else `load` takes.
        out: A .keras file.
        data: The `zoo.dataset` that it was fitted on. This gives the class names and the preprocessing,
            and lets `evaluate` leave out the images that the model has seen.
        force: Replace a file at `out`.
        **described: `zoo.load`'s keywords, such as `class_names` and `pixel_range`.

    Returns:
        The file's path.
    """
    said, target = Description.of(described), check_output(out, suffix=".keras", force=force)
    loading.require_classifier(model)
    carded = loading.with_card(model, said) if data is None else _fitted_on(model, data, said)
    carded.output_kind  # noqa: B018  (it refuses outputs that nobody could read)
    with delivered(target, force=force) as delivery:
        saving.write(carded, delivery.draft)
    if _takes_other_pixels(model, carded, said.pixel_range or getattr(data, "pixel_range", RAW)):
        console.note(f"{delivery.path} takes pixels from 0 to 255, and scales them by itself.")
    return delivery.path


def _takes_other_pixels(model: ModelSource, carded: CardedModel, stated: Range) -> bool:
    return stated != RAW or (not is_path(model) and bool(evidence.built_pixel_range(model, carded.shape)))


def _fitted_on(model: ModelSource, data: Batches, said: Description) -> CardedModel:
    from zoo.training.keras_batches import Batches

    if not isinstance(data, Batches):
        raise ZooError(
            f"data must be the zoo.dataset(...) that the model was fitted on; got a {type(data).__name__}. "
            "After fitting on anything else, give class_names."
        )
    parts, names = data.partition, data.partition.dataset.class_names
    _require_agreement(said, data)
    found = loading.with_card(model, Description(pixel_range=data.pixel_range), suggested=data.input_shape)
    if (found.shape, len(found.card.class_names)) != (data.input_shape, len(names)):
        raise ZooError(
            f"The model takes {found.shape} images and has {len(found.card.class_names)} classes, but the data has "
            f"{data.input_shape} and {len(names)}. Give the zoo.dataset(...) that it was fitted on."
        )
    seen = found.card.trained_on | parts.trained_on()
    if data.split is not parts.train:
        seen |= TrainedOn.of(parts.dataset, [data.split])
    card = replace(
        found.card.without_results(),
        class_names=names,
        named=True,
        resize=data.resize,
        task=data.split.task,
        thresholds=(),
        recipe={name: getattr(data.keys, name) for name in NAMING} | {"resize": data.resize.mode},
        dataset=parts.record(),
        trained_on=seen,
    )
    return CardedModel(found.network, said.applied_to(card))


def _require_agreement(said: Description, data: Batches) -> None:
    if said.preprocessing:
        raise ZooError("zoo.dataset applies no preprocess_input, so pass either data or preprocessing.")
    for name in ("pixel_range", "input_shape"):
        if getattr(said, name) not in (None, getattr(data, name)):
            raise ZooError(f"{name} is {getattr(said, name)}, but the data's is {getattr(data, name)}. Leave it out.")
    names = data.class_names
    if said.class_names and list(said.class_names) != names and set(said.class_names) == set(names):
        raise ZooError(f"The data has these classes in another order: {listing(names)}. Leave out class_names.")
