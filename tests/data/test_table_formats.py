"""The table formats and directory layouts of public datasets and annotation tools."""

import json
from pathlib import Path

import pytest
from helpers import stripes
from PIL import Image

from zoo import ZooError
from zoo.data.sources import open_dataset
from zoo.data.sources.base import Keys

PIXELS = stripes(12, (8, 8, 3))[0]
LABELS = ["cat", "dog", "fox"] * 4
CLASS_PATHS = [f"{label}/bird_{index}.png" for index, label in enumerate(LABELS)]


def save_images(paths):
    for path, pixels in zip(map(Path, paths), PIXELS, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


def write_lines(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def read_splits(data, **keys):
    dataset = open_dataset(data, Keys(**keys))
    return {
        name: {split.describe(index): dataset.class_names[label] for index, label in enumerate(split.labels)}
        for name, split in dataset.splits.items()
    }


def map_labels(paths, selection=slice(None)):
    return dict(zip(paths[selection], LABELS[selection], strict=True))


@pytest.fixture
def image_paths():
    paths = [f"images/item{index}.png" for index in range(12)]
    save_images(f"data/{path}" for path in paths)
    return paths


def test_last_column_may_be_unnamed(image_paths):
    rows = [f"{path},{label},{'note' * (path == image_paths[7])}" for path, label in map_labels(image_paths).items()]
    assert read_splits(write_lines("data/table.csv", ["file,label,", *rows])) == {"all": map_labels(image_paths)}
    with pytest.raises(ZooError, match="line 2 has more cells than its header"):
        open_dataset(write_lines("data/table.csv", ["file,label,", f"{image_paths[0]},shirt, long,", *rows[1:]]))


def test_repeated_header_is_skipped_and_logged(image_paths, capsys):
    rows = ["file,label", *map(",".join, map_labels(image_paths).items())]
    assert read_splits(write_lines("data/table.csv", [*rows[:5], rows[0], *rows[5:]])) == {
        "all": map_labels(image_paths)
    }
    assert "repeated header rows skipped: 1" in capsys.readouterr().err


def test_hugging_face_metadata_jsonl():
    paths = [f"{'train' if index < 9 else 'test'}/{index % 9}.png" for index in range(12)]
    save_images(f"data/{path}" for path in paths)
    records = [json.dumps({"file_name": Path(path).name, "label": label}) for path, label in map_labels(paths).items()]
    write_lines("data/train/metadata.jsonl", records[:9])
    write_lines("data/test/metadata.jsonl", ["", *records[9:]])
    assert read_splits("data") == {"train": map_labels(paths, slice(9)), "test": map_labels(paths, slice(9, 12))}
    for line, message in (('{"file_name": ', "is not valid JSON"), ("[1]", "is not a JSON object")):
        write_lines("data/test/metadata.jsonl", [records[9], line])
        with pytest.raises(ZooError, match=f"Line 2 of test/metadata.jsonl {message}"):
            open_dataset("data")


def test_caffe_list_files_give_labels_and_splits():
    paths = [f"{'train' if index < 9 else 'val'}/{index % 9}.png" for index in range(12)]
    save_images(f"data/{path}" for path in paths)
    lines = [f"{Path(path).name} {label}" for path, label in map_labels(paths).items()]
    write_lines("data/train.txt", lines[:9])
    write_lines("data/val.txt", lines[9:])
    write_lines("data/labels.txt", LABELS[:3])
    write_lines("data/README.txt", ["Some text, with commas", "and spaces"])
    assert read_splits("data") == {"train": map_labels(paths, slice(9)), "validation": map_labels(paths, slice(9, 12))}


@pytest.mark.parametrize("name", ["data/trainval.txt", "data/labels.csv"])
def test_space_aligned_columns(name, image_paths):
    lines = [f"{Path(path).stem:<10} {label:<6} {len(path) % 2}  " for path, label in map_labels(image_paths).items()]
    with pytest.raises(ZooError, match="could be the label: column 2, column 3"):
        open_dataset(write_lines(name, lines))
    assert read_splits(name, label_key="column 2") == {"all": map_labels(image_paths)}


def test_blank_cell_of_a_space_separated_file_is_rejected(image_paths):
    lines = [f"{path} {'adult' * (label != 'fox')} {label}" for path, label in map_labels(image_paths).items()]
    with pytest.raises(ZooError, match="line 4 has too few cells.*Save the table as CSV"):
        open_dataset(write_lines("data/list.txt", ["file age label", *lines]))


def test_space_in_a_label_of_a_space_separated_file_is_rejected(image_paths):
    lines = [*map(" ".join, map_labels(image_paths, slice(11)).items()), f"{image_paths[11]} red fox"]
    with pytest.raises(ZooError, match="line 12 has more cells than the other rows.*Quote cells"):
        open_dataset(write_lines("data/list.txt", lines))


@pytest.mark.parametrize("url", ["/data/upload/1/{index:08x}-item{index}.png", "/data/local-files/?d=item{index}.png"])
def test_label_studio_export(url, image_paths):
    rows = [f"{index},1,{label},{index},{url.format(index=index)},{index / 7}" for index, label in enumerate(LABELS)]
    table = write_lines("data/export.csv", ["annotation_id,annotator,choice,id,image,lead_time", *rows])
    assert read_splits(table) == {"all": map_labels(image_paths)}


def test_cvat_unlabeled_directory_is_skipped_and_logged(capsys):
    paths = [path.replace("fox", "no_label") for path in CLASS_PATHS]
    save_images(f"data/{path}" for path in paths)
    assert read_splits("data") == {"all": {path: path[:3] for path in paths if "no_label" not in path}}
    assert "Skipped 4 files in no_label/" in capsys.readouterr().err
    assert open_dataset("data", Keys(label_pattern="([^/]+)/[^/]+$")).class_names == ("cat", "dog", "no_label")
    save_images(f"bottles/{('label', 'no_label')[index % 2]}/{index}.png" for index in range(12))
    assert open_dataset("bottles").class_names == ("label", "no_label")


@pytest.mark.parametrize("has_parts_directory", [False, True])
def test_cub_index_files_give_the_splits(has_parts_directory):
    paths = [f"images/{path}" for path in CLASS_PATHS]
    save_images(f"data/{path}" for path in paths)
    write_lines("data/images.txt", (f"{number} {path}" for number, path in enumerate(CLASS_PATHS, 1)))
    write_lines("data/image_class_labels.txt", (f"{index + 1} {index % 3 + 1}" for index in range(12)))
    write_lines("data/train_test_split.txt", (f"{number} {number % 2}" for number in range(12, 0, -1)))
    if has_parts_directory:
        write_lines("data/parts/parts.txt", ["1 back"])
    expected = {"train": map_labels(paths, slice(0, 12, 2)), "test": map_labels(paths, slice(1, 12, 2))}
    assert read_splits("data") == expected


@pytest.mark.parametrize("keys", [{}, {"label_pattern": "^([a-z]+)/"}])
def test_split_lists_apply_to_class_directories(keys, capsys):
    save_images(f"data/{path}" for path in CLASS_PATHS)
    write_lines("data/train.txt", CLASS_PATHS[:6])
    write_lines("data/test.txt", CLASS_PATHS[9:])
    expected = {"train": map_labels(CLASS_PATHS, slice(9)), "test": map_labels(CLASS_PATHS, slice(9, 12))}
    assert read_splits("data", **keys) == expected
    assert "The splits come from test.txt, train.txt. 3 images without a split" in capsys.readouterr().err
    write_lines("data/train2.txt", CLASS_PATHS[6:])
    assert read_splits("data", **keys) == {"all": map_labels(CLASS_PATHS)}
    assert "are not used: they put bird_9.png in several splits" in capsys.readouterr().err


def test_disagreement_with_class_directories_is_logged(capsys):
    save_images(f"data/{path}" for path in CLASS_PATHS)
    rows = map(",".join, zip(CLASS_PATHS, ["dog", "cat", *LABELS[2:]], strict=True))
    write_lines("data/corrected.csv", ["file,label", *rows])
    assert read_splits("data") == {"all": map_labels(CLASS_PATHS)}
    assert "2 images have another label in corrected.csv" in capsys.readouterr().err
