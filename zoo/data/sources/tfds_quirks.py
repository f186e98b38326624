"""What particular TFDS datasets need, and do not declare."""

from string import ascii_uppercase, digits

from zoo.errors import ZooError

# Builders import these only once their download has ended. A key is a dataset, or one of its configs.
_NEEDS = {
    "cv2": (
        "caltech_birds2011",
        "controlled_noisy_web_labels",
        "curated_breast_imaging_ddsm/patches",
        "diabetic_retinopathy_detection/1M",
        "diabetic_retinopathy_detection/250K",
        "diabetic_retinopathy_detection/btgraham-300",
        "imagenet2012_corrupted",
        "kitti",
        "open_images_v4/200k",
        "open_images_v4/300k",
        "sun397",
    ),
    "pandas": ("pet_finder", "wake_vision"),
}
# From Cohen et al., "EMNIST: an extension of MNIST to handwritten letters". Where a letter's two cases look alike,
# they are one class.
_MERGED = digits + ascii_uppercase + "abdefghnqrt"
_EMNIST = {
    "byclass": digits + ascii_uppercase + ascii_uppercase.lower(),
    "bymerge": _MERGED,
    "balanced": _MERGED,
    "letters": ascii_uppercase,
}


def needed_modules(name: str, config: str) -> list[str]:
    return [module for module, datasets in _NEEDS.items() if name in datasets or f"{name}/{config}" in datasets]


def is_transposed(name: str) -> bool:
    return name == "emnist"


def validate_label_key(name: str, label_key: str) -> None:
    """Raise a ZooError for a feature that is declared as a list of classes, but holds something else."""
    if (name, label_key) == ("chexpert", "label"):
        raise ZooError(
            "The feature 'label' of chexpert holds one status (positive, negative, uncertain or unmentioned) for each "
            "of 14 findings, so its values are not classes. Decide how uncertain findings count, set the findings' "
            "columns in CheXpert's train.csv to 0 or 1, and pass that table with "
            "--label-key 'No Finding..Support Devices'."
        )


def real_classes(name: str, config: str) -> tuple[list[str], int] | None:
    """The names of the classes, and the first one's label, where the declared ones are only numbers or too many."""
    if name == "emnist" and config in _EMNIST:
        return list(_EMNIST[config]), 1 if config == "letters" else 0
    return None
