"""Segmentation masks among photos. A mask is paired with an image by name, and is flat where that image is shaded."""

import re
from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from zoo.batching import evenly_spaced, in_parallel
from zoo.data import cache
from zoo.data.decode import BadImage, decode
from zoo.data.file_images import Scan
from zoo.data.sources.layout import Placed
from zoo.resize import Resize

_MASK_WORDS = "masks?|seg|segmentations?|gt|ground[_ -]?truth|labels?|annotations?|trimaps?"
_DIRECTORY_MARKER = re.compile(rf"(^|[_ -])({_MASK_WORDS})$", re.IGNORECASE)  # masks/ or train_masks/
# 1_mask.png, 1_mask_2.png or mask_1.png
_STEM_MARKER = re.compile(rf"[_ .-]({_MASK_WORDS})([_ -]?\d+)?$|^masks?([_ .-]|(?=\d)|$)", re.IGNORECASE)
_THUMBNAIL = Resize(48, 48, 1, interpolation="nearest", mode="stretch")
_FEW_LEVELS, _MOST_LEVELS = 8, 48  # a mask may have a level for each kind of region
_FLAT, _SHADED = 0.03, 0.1  # fractions of midtones: the maximum for a mask, and the minimum for a photo
_PHOTO_SAMPLE_SIZE = 32
_MIN_SHADED_FRACTION = 1 / 3  # of the paired images; below it, the dataset consists of drawings


def is_flat(path: Path) -> bool:
    return _midtones(path) <= _FLAT


def find_masks(scan: Scan, images: dict[int, Placed], *, has_explicit_classes: bool) -> set[int]:
    """Return the indices of the segmentation masks among `images`.

    Args:
        scan: The scan that the indices refer to.
        images: The readable files, by index.
        has_explicit_classes: The user stated the classes, so none of them is a directory of masks.
    """
    pairs = _pair_marked_files(scan.root, images)
    if not has_explicit_classes:
        pairs |= _pair_mask_directories(images)
    same_stem_groups = _group_by_stem(images)
    if not pairs and not same_stem_groups:
        return set()

    paired_images = sorted(set(pairs.values()))
    sample = [paired_images[index] for index in evenly_spaced(len(paired_images), _PHOTO_SAMPLE_SIZE)]
    midtones = _measured(scan, sorted(set(pairs).union(sample, *same_stem_groups)))
    shaded_count = sum(midtones[index] >= _SHADED for index in sample)
    candidates = set(pairs) if shaded_count > _MIN_SHADED_FRACTION * len(sample) else set()
    for group in same_stem_groups:
        if any(midtones[index] >= _SHADED for index in group):
            candidates.update(group)
    return {index for index in candidates if midtones[index] <= _FLAT}


def _group_by_stem(images: dict[int, Placed]) -> list[list[int]]:
    """Return the groups of files that differ only in their suffix, such as 7.jpg and 7.png."""
    groups = defaultdict(list)
    for index, image in images.items():
        groups[str(image.path).removesuffix(image.path.suffix).lower()].append(index)
    return [group for group in groups.values() if len(group) > 1]


def _pair_marked_files(root: Path, images: dict[int, Placed]) -> dict[int, int]:
    """Map each file that is named as a mask to the image of the same class and identifier, if there is one."""
    marked_indices = [index for index, image in images.items() if _has_mask_marker(root, image)]
    if not marked_indices:
        return {}
    keys = {index: (image.split, image.label, _get_identifier(image.path)) for index, image in images.items()}
    image_indices = {keys[index]: index for index in sorted(images.keys() - set(marked_indices))}
    return {index: image_indices[keys[index]] for index in marked_indices if keys[index] in image_indices}


def _has_mask_marker(root: Path, image: Placed) -> bool:
    """Return whether the stem, or a directory other than the class's, contains a mask word."""
    directory_names = set(image.path.parts[len(root.parts) : -1]) - {image.label}
    return bool(_STEM_MARKER.search(image.path.stem)) or any(map(_DIRECTORY_MARKER.search, directory_names))


def _get_identifier(path: Path) -> Hashable:
    """Return what img_007.jpg and mask_7.png share: the numbers in the stem, or else its text without the marker."""
    stem = _remove_marker(path)
    return tuple(map(int, re.findall(r"\d+", stem))) or stem


def _remove_marker(path: Path) -> str:
    return _STEM_MARKER.sub("", path.stem, count=1).lower()


def _pair_mask_directories(images: dict[int, Placed]) -> dict[int, int]:
    """Pair the files of masks/ with those of all classes, and the files of cat_masks/ with those of cat/.

    Such a directory is a class unless each of its files has the stem of exactly one image.
    """
    pairs: dict[int, int] = {}
    for mask_label in filter(_DIRECTORY_MARKER.search, {image.label for image in images.values()}):
        image_label = _DIRECTORY_MARKER.sub("", mask_label)
        image_indices = defaultdict(list)
        for index, image in images.items():
            if image.label != mask_label and image_label in ("", image.label):
                image_indices[image.split, image.path.stem.lower()].append(index)
        matches = {
            index: image_indices[image.split, _remove_marker(image.path)]
            for index, image in images.items()
            if image.label == mask_label
        }
        if all(len(indices) == 1 for indices in matches.values()):
            pairs |= {index: indices[0] for index, indices in matches.items()}
    return pairs


def _measured(scan: Scan, rows: list[int]) -> dict[int, float]:
    def measure() -> dict[str, Any]:
        return {"midtones": np.array(list(in_parallel(_midtones, [scan.paths[row] for row in rows])))}

    found = cache.table(cache.name("midtones", scan.digests[rows].tobytes()), measure)
    return dict(zip(rows, found["midtones"].tolist(), strict=True))


def _midtones(path: Path) -> float:
    """The share of pixels that are near neither the darkest nor the brightest. A map of regions has none."""
    try:
        pixels = decode(path, _THUMBNAIL).astype(int)
    except BadImage:
        return 1.0
    in_patches = (np.diff(pixels, axis=1) == 0).mean() > 0.7
    if len(np.unique(pixels)) <= (_MOST_LEVELS if in_patches else _FEW_LEVELS):
        return 0.0
    low, high = pixels.min(), pixels.max()
    return float((np.minimum(pixels - low, high - pixels) > (high - low) / 8).mean())
