"""A table with two possible readings is read as the user states, or is rejected with the flag that decides."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import stripes
from PIL import Image

from zoo import ZooError
from zoo.data.sources import open_dataset
from zoo.data.sources.base import Keys

ROW_COUNT = 48
FILES = [f"images/{number}.png" for number in range(1, ROW_COUNT + 1)]
PETS = ["cat", "dog"] * (ROW_COUNT // 2)


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    (directory / "images").mkdir()
    for name, pixels in zip(FILES, stripes(ROW_COUNT, (8, 8, 3))[0], strict=True):
        Image.fromarray(pixels).save(directory / name)
    return directory


@pytest.fixture(autouse=True)
def use_dataset_directory(dataset_directory, monkeypatch, tmp_path):
    monkeypatch.chdir(dataset_directory)


def write_table(header, *columns, path="table.csv"):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([*([header] if header else []), *zip(*columns, strict=True)])
    return path


def repeat_values(values):
    return [values[index % len(values)] for index in range(ROW_COUNT)]


def read_labels(data, **keys):
    dataset = open_dataset(data, Keys(**keys))
    return {
        split.describe(index): split.task.text(label, dataset.class_names)
        for split in dataset.splits.values()
        for index, label in enumerate(split.labels)
    }


def map_files(labels):
    return dict(zip(FILES, map(str, labels), strict=True))


@pytest.mark.parametrize("scan_format", ["{}", "images/{}.png"])
def test_two_columns_that_name_different_files_require_image_key(scan_format):
    numbers = range(1, ROW_COUNT + 1)
    table = write_table(("id", "scan", "label"), numbers, map(scan_format.format, numbers[::-1]), PETS)
    with pytest.raises(ZooError, match="name images: id, scan. Choose with --image-key"):
        open_dataset(table)
    assert read_labels(table, image_key="scan") == map_files(PETS[::-1])


def test_columns_that_name_the_same_files_need_no_flag():
    assert read_labels(write_table(("id", "scan", "label"), range(1, ROW_COUNT + 1), FILES, PETS)) == map_files(PETS)


def test_header_cell_may_equal_a_value_and_choices_are_logged(capsys):
    diagnoses = repeat_values(["tumor", "normal"])
    table = write_table(("file", "split", "tumor"), FILES, repeat_values(["train", "train", "test"]), diagnoses)
    assert read_labels(table) == map_files(diagnoses)
    assert "Reading table.csv: images from 'file', labels from 'tumor', splits from 'split'." in capsys.readouterr().err


@pytest.mark.parametrize("first_row", [("1", "cat"), ("1", "photo"), ("images/1.png", "label")])
def test_first_row_that_names_an_image_is_data(first_row):
    cells = FILES if "/" in first_row[0] else range(1, ROW_COUNT + 1)
    labels = [first_row[1], *PETS[1:]]
    assert read_labels(write_table(None, cells, labels)) == map_files(labels)


def test_header_of_numeric_class_names_is_a_header():
    one_hot = np.eye(2, dtype=int)[np.arange(ROW_COUNT) % 2]
    table = write_table(("scan", "1", "2"), range(1, ROW_COUNT + 1), *one_hot.T)
    assert read_labels(table) == map_files(repeat_values("12"))


def test_headerless_table_with_several_candidates_requires_label_key():
    table = write_table(None, FILES, repeat_values("mmf"), PETS)
    with pytest.raises(ZooError, match="could be the label: column 2, column 3"):
        open_dataset(table)
    assert read_labels(table, label_key="column 3") == map_files(PETS)


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("later_caption", ['a 12" pizza', 'a pizza of 12"', "no quote"])
@pytest.mark.parametrize("cells", [FILES, range(1, ROW_COUNT + 1)], ids=["paths", "ids"])
def test_unpaired_quote_is_reported_with_its_line(separator, later_caption, cells):
    captions = {10: '"Best day ever', 40: later_caption}
    rows = [(str(cell), PETS[index], captions.get(index, "text")) for index, cell in enumerate(cells)]
    Path("table.tsv").write_text("\n".join(map(separator.join, [("file", "label", "caption"), *rows])))
    with pytest.raises(ZooError, match="line 12 has an unpaired quote"):
        open_dataset("table.tsv")


def test_quoted_cells_may_span_lines():
    captions = repeat_values(['first line\nsecond, with "quotes", and commas', "x" * 140_000, *"abcdefghijklmnop"])
    assert read_labels(write_table(("file", "caption", "label"), FILES, captions, PETS)) == map_files(PETS)


@pytest.mark.parametrize(
    ("class_names", "normalized_names"),
    [
        (("EU", "NA", "AS"), {"EU", "AS"}),
        (("-1", "0", "1"), {"0", "1"}),
        ((r"\Delta", r"\delta", r"\pi"), {r"\Delta", r"\pi"}),
        (("Co", "CO", "Ni"), {"Co", "Ni"}),
    ],
)
def test_frequent_marker_or_case_variant_requires_a_modifier(class_names, normalized_names):
    table = write_table(("file", "label"), FILES, repeat_values(class_names))
    with pytest.raises(ZooError, match="occurs in 16 rows.*'label:whole'.*'label:normalize'"):
        open_dataset(table)
    assert read_labels(table, label_key="label:whole") == map_files(repeat_values(class_names))
    assert set(read_labels(table, label_key="label:normalize").values()) == normalized_names


def test_whole_modifier_keeps_rare_markers_and_all_spellings():
    labels = ["NA", "Cat", "1.0", "1", "a|b", "#N/A", *PETS[6:]]
    assert read_labels(write_table(("file", "label"), FILES, labels), label_key="label:whole") == map_files(labels)
    assert read_labels((FILES, labels)) == map_files(labels)


def test_rare_marker_is_skipped_and_logged_with_the_remedy(capsys):
    table = write_table(("file", "label"), FILES, ["NA", *repeat_values(["cat", "dog", "Cat", "DOG"])[1:]])
    assert [label.lower() for label in read_labels(table).values()] == PETS[1:]
    assert len(open_dataset(table).class_names) == 2
    output = capsys.readouterr().err
    assert "Read NA as blank" in output and "'label:whole'" in output
    assert "Skipped 1 of 48 rows of table.csv with a blank label: images/1.png" in output


def test_split_of_markers_is_unlabeled():
    table = write_table(("file", "label", "split"), FILES, [0, 1] * 12 + [-1] * 24, ["train"] * 24 + ["test"] * 24)
    assert list(open_dataset(table).splits) == ["train"]


def test_marker_among_tags_can_be_kept_or_skipped():
    table = write_table(("file", "region"), FILES, repeat_values(["EU", "EU AS", "NA"]))
    with pytest.raises(ZooError, match="'region:split:exact'.*'region:split:normalize'"):
        read_labels(table, label_key="region:split")
    assert open_dataset(table, Keys(label_key="region:split:exact")).class_names == ("AS", "EU", "NA")
    assert open_dataset(table, Keys(label_key="region:split:normalize")).class_names == ("AS", "EU")
    with pytest.raises(ZooError, match="contradictory modifiers"):
        read_labels(table, label_key="region:split:whole")


@pytest.mark.parametrize(
    "class_names",
    [
        ("sup", "inf", "lat"),
        ("1E1", "2E1", "10", "20"),
        ("1.1", "1.10", "1.0"),
        ("(0, 2)", "(4, 6)", "(8, 12)"),
        ("[0,2]", "(2,4]", "(4,6]"),
        ("1", "1,5", "2", "2,5", "5"),
        ("dark", "red", "dark red"),
        ("red", "blue", "dark red", "dark blue", "light red", "light blue"),
        ("[unknown]", "cat"),
    ],
)
def test_labels_are_text(class_names):
    labels = repeat_values(class_names)
    assert read_labels(write_table(("file", "label"), FILES, labels)) == map_files(labels)


@pytest.mark.parametrize(
    ("labels", "tags"),
    [
        (("[0, 2]", "[4, 6]"), "0 2 4 6"),
        (("Aves;Corvus", "Aves;Pica"), "Aves Corvus Pica"),
        (("red", "blue", "green", "red blue", "blue green", "green red"), "blue green red"),
    ],
)
def test_labels_that_may_be_tags_require_a_modifier(labels, tags):
    table = write_table(("file", "label"), FILES, repeat_values(labels))
    with pytest.raises(ZooError, match="'label:whole' or --label-key 'label:split'"):
        open_dataset(table)
    assert read_labels(table, label_key="label:whole") == map_files(repeat_values(labels))
    assert open_dataset(table, Keys(label_key="label:split")).class_names == tuple(tags.split())


def test_label_studio_choices_are_tags():
    table = write_table(("file", "choice"), FILES, repeat_values(["cat", json.dumps({"choices": ["cat", "dog"]})]))
    assert read_labels(table) == map_files(repeat_values(["cat", "cat, dog"]))


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("price", range(200_000, 212_000, 500)),
        ("label", range(200_000, 212_000, 500)),
        ("count", range(24)),
        ("price", [f"${value:,}" for value in range(1000, 25_000, 1000)]),
        ("weight", [f"{value},5" for value in range(24)]),
    ],
)
def test_measurements_are_rejected_unless_stated_as_classes(column, values):
    table = write_table(("file", column), FILES, repeat_values(values))
    with pytest.raises(ZooError, match=rf"24 distinct numbers.*--task regression.*not available.*'{column}:whole'"):
        read_labels(table, label_key=column)
    assert read_labels(table, label_key=f"{column}:whole") == map_files(repeat_values(values))


def test_numeric_labels_beside_paths_follow_the_measurement_rule():
    prices = repeat_values(range(1000, 25_000, 1000))
    with pytest.raises(ZooError, match="measurements"):
        open_dataset((FILES, prices))
    assert read_labels((FILES, prices), label_key="label:whole") == map_files(prices)


@pytest.mark.parametrize(
    ("header", "values"),
    [(("file", "label"), range(24)), (None, range(24)), (("file", "landmark_id"), range(0, 24_000, 1000))],
)
def test_class_indices_and_ids_are_classes(header, values):
    assert read_labels(write_table(header, FILES, repeat_values(values))) == map_files(repeat_values(values))


def test_data_frame_nulls_are_blank_and_its_strings_are_text():
    frame = pd.DataFrame({"file": FILES, "label": pd.array([pd.NA, "NA", *PETS[2:]], "string")})
    assert list(read_labels(frame, label_key="label:whole").values()) == ["NA", *PETS[2:]]


def test_label_key_may_name_the_split_column():
    labels = repeat_values(["train", "test"])
    table = write_table(("file", "split"), FILES, labels)
    assert read_labels(table, label_key="split") == map_files(labels)
    assert list(open_dataset(table, Keys(label_key="split")).splits) == ["all"]


def test_split_column_is_recognized_by_its_values():
    table = write_table(("file", "stage", "label"), FILES, repeat_values(["train", "train", "test"]), PETS)
    assert {name: len(split) for name, split in open_dataset(table).splits.items()} == {"train": 32, "test": 16}


def test_class_named_train_does_not_make_a_split_column():
    labels = repeat_values(["train", "train", "bus"])
    assert read_labels(write_table(("file", "mode"), FILES, labels)) == map_files(labels)


def test_label_pattern_applies_to_the_paths_of_a_table():
    table = write_table(("file", "label"), FILES, PETS)
    assert read_labels(table, label_pattern=r"(\d)\.png") == {name: name[-5] for name in FILES}
    with pytest.raises(ZooError, match="--label-pattern 'jpg' matches no path, such as 'images/1.png'"):
        read_labels(table, label_pattern="jpg")


def test_data_dir_outranks_paths_that_exist_beside_the_table(tmp_path):
    for name in FILES:
        Image.open(name).resize((4, 4)).save(tmp_path / Path(name).name)
    dataset = open_dataset(write_table(("file", "label"), FILES, PETS), Keys(data_dir=tmp_path))
    assert dataset.splits["all"].images.shape == (4, 4, 3)
