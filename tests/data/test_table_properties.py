"""A dataset with known labels, written in any supported form, is read exactly or rejected with a working remedy."""

import csv
import json
import random
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import stripes
from PIL import Image

from zoo import ZooError
from zoo.data.sources import open_dataset
from zoo.data.sources.base import Keys
from zoo.resize import Resize

IMAGE_COUNT = 24
PIXELS = stripes(IMAGE_COUNT, (8, 8, 3))[0]
SEEDS_PER_FORM = 25
TEXT_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
FORMS = (*TEXT_SEPARATORS, "headerless", "jsonl", "parquet", "embedded", "data_frame", "paths")
CLASS_NAME_SETS = (
    ("EU", "NA", "AS", "null", "nan", "None", "#N/A"),
    ("-1", "0", "1", "2", "inf"),
    ("1E1", "10", "2E1", "20", "010", "1.10", "1.1"),
    (r"\Delta", r"\delta", "A", "a", "Co", "CO"),
    ("(0, 2)", "(4, 6)", "[8, 12]", "(12,20]", "[none]"),
    ("1", "1,5", "5", "2,5"),
    ("dark", "red", "dark red", "light red", "red, dark"),
    ("train", "bus", "label", "file", "image", "id", "class"),
    ("yes", "no", "true", "maybe"),
    ('12" pizza', '"quoted"', "it's", "# 1", "a;b", "c|d", "猫", "café"),
)
IMAGE_COLUMN_NAMES = ("file", "Image Name", "id", "scan", "photo", "图片", "x", "#")
LABEL_COLUMN_NAMES = ("label", "Class", "target", "dx", "y", "mode", "类别")
CELL_FORMATS = ("images/{:03}.png", "{:03}.PNG", "{:03}", "{}", "C:\\data\\images\\{:03}.png")


@dataclass(frozen=True)
class Case:
    columns: dict[str, list]
    image_column: str
    label_column: str
    image_indices: list[int]


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("properties")
    (directory / "images").mkdir()
    for index, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(directory / f"images/{index:03}.png")
    return directory


def generate_class_names(rng):
    if rng.random() < 0.75:
        names = rng.choice(CLASS_NAME_SETS)
    else:
        texts = ("".join(rng.choices("abN019 ,.-_'\"()é", k=rng.randint(1, 5))) for _ in range(8))
        names = sorted({" ".join(text.split()) for text in texts} - {""})
    return rng.sample(names, rng.randint(2, 4))


def generate_case(rng):
    class_names = generate_class_names(rng)
    labels = rng.sample([class_names[index % len(class_names)] for index in range(IMAGE_COUNT)], IMAGE_COUNT)
    image_indices = rng.sample(range(IMAGE_COUNT), IMAGE_COUNT)
    image_column = rng.choice(IMAGE_COLUMN_NAMES)
    # A label column may be named after one of its values, unless that name is conventional for images.
    value_names = [name for name in class_names if name not in ("file", "image", "id", image_column)]
    label_column = rng.choice([*LABEL_COLUMN_NAMES, *value_names[:2]])
    extra_columns = {
        "id": list(range(IMAGE_COUNT)),
        "sex": rng.choices("mf", k=IMAGE_COUNT),
        "blurry": rng.choices((0, 1), k=IMAGE_COUNT),
        "weight": [round(rng.uniform(1, 9), 3) for _ in labels],
        "source": ["web"] * IMAGE_COUNT,
        "caption": [f'No. {index}, a 12" print;\nsigned' for index in range(IMAGE_COUNT)],
        "comment": ["", "", "check"] * (IMAGE_COUNT // 3),
    }
    if not set(class_names) - {"0", "1", "yes", "no", "true"}:
        del extra_columns["blurry"]  # two indicator columns are the documented form of a multi-label table
    columns = dict(rng.sample(list(extra_columns.items()), rng.randint(0, 3)))
    columns[image_column] = list(map(rng.choice(CELL_FORMATS).format, image_indices))
    columns[label_column] = labels
    return Case(dict(rng.sample(list(columns.items()), len(columns))), image_column, label_column, image_indices)


def write_case(case, form, rng):
    """Return the data argument for `case` in `form`."""
    frame = pd.DataFrame(case.columns)
    paths = [f"images/{index:03}.png" for index in case.image_indices]
    if form == "paths":
        return paths, case.columns[case.label_column]
    if form == "data_frame":
        return frame
    if form == "embedded":
        frame[case.image_column] = [Path(path).read_bytes() for path in paths]
    if form in ("parquet", "embedded"):
        frame.to_parquet("table.parquet")
        return "table.parquet"
    if form == "jsonl":
        Path("table.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
        return "table.jsonl"
    with Path("table.csv").open("w", newline="", encoding=rng.choice(("utf-8", "utf-8-sig"))) as file:
        file.write(rng.choice(("", "", "Annotations\n\n")))
        # Between spaces, a blank cell must be quoted.
        is_quoted = rng.random() < 0.5 or (form == "space" and "comment" in case.columns)
        quoting = csv.QUOTE_ALL if is_quoted else csv.QUOTE_MINIMAL
        writer = csv.writer(file, delimiter=TEXT_SEPARATORS.get(form, ","), quoting=quoting)
        writer.writerows([] if form == "headerless" else [case.columns])
        writer.writerows(zip(*case.columns.values(), strict=True))
    return "table.csv"


def open_with_remedies(data, case, form):
    """Open `data` without flags, and then with each flag that an error message names."""
    remedies = {"image_key": case.image_column, "label_key": f"{case.label_column}:whole"}
    if form == "headerless":
        names = {name: f"column {number}" for number, name in enumerate(case.columns, 1)}
        remedies = {"image_key": names[case.image_column], "label_key": f"{names[case.label_column]}:whole"}
    if form == "paths":
        remedies = {"label_key": "label:whole"}
    keys = {"data_dir": "."}
    while True:
        try:
            return open_dataset(data, Keys(**keys)), len(keys) == 1
        except ZooError as error:
            named_keys = {f"{name}_key" for name in re.findall(r"--(image|label)-key", str(error))}
            if not named_keys - keys.keys():
                raise
            keys |= {key: remedies[key] for key in named_keys}


@pytest.mark.parametrize("form", FORMS)
def test_labels_are_read_exactly_or_the_error_names_the_remedy(form, dataset_directory, monkeypatch):
    monkeypatch.chdir(dataset_directory)
    unflagged_count = 0
    for seed in range(SEEDS_PER_FORM):
        rng = random.Random(f"{form} {seed}")
        case = generate_case(rng)
        dataset, is_unflagged = open_with_remedies(write_case(case, form, rng), case, form)
        unflagged_count += is_unflagged
        (split,) = dataset.splits.values()
        assert dataset.task.name == "single_label", (seed, case)
        assert [dataset.class_names[label] for label in split.labels] == case.columns[case.label_column], (seed, case)
        pixels = split.reader(Resize(8, 8, 3), keep=False)(np.arange(len(split)))
        assert np.array_equal(pixels, PIXELS[case.image_indices]), (seed, case)
    assert unflagged_count >= SEEDS_PER_FORM // 10  # rejecting every table would also satisfy the property
