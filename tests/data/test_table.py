import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CLASSES, python, stripes, write_folder
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from zoo import ZooError
from zoo.data.images import digest
from zoo.data.sources import open_dataset
from zoo.data.sources.base import Keys
from zoo.data.sources.table import cells, dataset_builder, delimited
from zoo.resize import Resize

X, Y = stripes(12)
NAMES = [CLASSES[label] for label in Y]
IDS = [f"{row:03}" for row in range(12)]
FILES = [f"images/{each}.png" for each in IDS]
EXPECTED = {"all": list(zip(FILES, NAMES, strict=True))}


def save(paths, images=X):
    for path, image in zip(map(Path, paths), images, strict=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)


def write(path, header, *columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(dict(zip(header.split(","), columns, strict=True))).to_csv(path, index=False)
    return path


def contents(data, **keys):
    dataset = open_dataset(data, Keys(**keys))
    return {
        name: [
            (split.describe(at), split.task.text(label, dataset.class_names)) for at, label in enumerate(split.labels)
        ]
        for name, split in dataset.splits.items()
    }


def labels(data, **keys):
    return [label for rows in contents(data, **keys).values() for _, label in rows]


def pixels(split):
    return split.reader(Resize(*split.images.shape))(np.arange(len(split)))


@pytest.fixture
def images():
    save(f"set/{each}" for each in FILES)


@pytest.mark.parametrize(
    "written",
    [
        FILES,
        IDS,
        range(12),
        [f"{each}.PNG" for each in IDS],
        [f"{each}.jpg" for each in IDS],
        [f".\\images\\{each}.png" for each in IDS],
        [f"C:\\Users\\me\\set\\images\\{each}.png" for each in IDS],
        [f"/kaggle/input/set/{each}" for each in FILES],
        [f"set/{each}" for each in FILES],
    ],
)
def test_files_as_people_name_them(written, images):
    table = write("set/labels.csv", "id,label", written, NAMES)
    assert contents(table) == contents("set") == EXPECTED
    assert open_dataset("set").kind == "table"
    np.testing.assert_array_equal(pixels(open_dataset(table).splits["all"]), X)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    separator=st.sampled_from([",", ";", "\t", ", ", " ; ", "|"]),
    top=st.sampled_from(["", "\ufeff", "My labels\n\n", "sep=;\n", "# made by me, today, at noon\n"]),
    header=st.sampled_from([("id", "label"), ("ID", " Label "), ("Image Name", "CLASS"), None]),
    end=st.sampled_from(["\n", "\r\n", "\n\n", "{separator}\n", "\n{separator}\n"]),
    order=st.permutations(range(12)),
)
def test_a_table_as_people_save_it(separator, top, header, end, order, images):
    rows = [header] * bool(header) + [(IDS[row], NAMES[row]) for row in order]
    text = top + "".join(separator.join(row) + end.format(separator=separator) for row in rows)
    Path("set/labels.csv").write_bytes(text.encode())
    assert contents("set") == {"all": [EXPECTED["all"][row] for row in order]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\n000,café\n".encode("cp1252"), "not UTF-8"),
        ("id,label\n000,a\n".encode("utf-16-le"), "not UTF-8"),
        (b"id,label\n000,a\n001,shirt, long\n002,a\n", "more cells than its header: 001, shirt, long"),
        (b"id,label\n" + b"000,a\n" * 99 + b"001,b,c\n", "line 101"),
        (b'id,label\n000,"a\n001,b\n', "line 2 has an unpaired quote"),
        (b"id,label,label\n000,a,b\n", "several columns called label"),
        (b"id,label,split\n000,a,train\n001,b,fold 2\n", "train, validation or test; it also has fold 2"),
        (b"id,label,split\n000,a,train\n001,b,test\n", "class 'b'.*not in the training split"),
        (b"id,label,kind\n000,,a\n001,,a\n", "Every label .* is blank"),
        (b"id,caption\n000,a\n001,b\n", "no column of labels"),
        (b"id,label\nx,a\n", "names no image.*--data-dir"),
    ],
)
def test_what_cannot_be_read_is_named(content, message, images):
    Path("set/labels.csv").write_bytes(content)
    for data in ("set", "set/labels.csv"):
        with pytest.raises(ZooError, match=message):
            open_dataset(data)


@pytest.mark.parametrize(
    ("module", "limit"), [(cells, "MAX_FILES"), (delimited, "MAX_BYTES"), (dataset_builder, "MAX_TAG_CELLS")]
)
def test_limits(module, limit, images, monkeypatch):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(ZooError, match="limit"):
        open_dataset(write("set/labels.csv", "id,label", IDS, ["a|b", "a"] * 6))


def test_rows_that_cannot_be_used_are_counted_and_named(images, capsys):
    Path("set/images/001.png").unlink()
    Path("set/images/002.png").write_text("junk")
    names = [*NAMES[:3], "", "n/a", "DOWN", *NAMES[6:], NAMES[6], "down"]
    assert contents(write("set/labels.csv", "id,label", [*IDS, "006", "007"], names))["all"] == [
        EXPECTED["all"][row] for row in (0, 5, 6, 8, 9, 10, 11)
    ]
    notes = capsys.readouterr().err
    for part in (
        "1 of 14 rows of labels.csv whose image is missing: 001",
        "2 of 14 rows of labels.csv with a blank label: images/003.png, images/004.png",
        "images/002.png (not an image)",
        "DOWN as down",
        "count once: images/006.png",
        "different labels: images/007.png",
    ):
        assert part in notes


@pytest.mark.parametrize("start", ["", "/elsewhere/"])
def test_a_missing_file_is_not_replaced_by_its_namesake(start):
    save(["set/a/0.png", "set/a/1.png", "set/b/2.png"])
    paths = [start + each for each in ("a/0.png", "b/1.png", "c/1.png", "c/2.png", "b/2.png")]
    assert contents(write("set/t.csv", "path,label", paths, list("abccb"))) == {
        "all": [("a/0.png", "a"), ("b/2.png", "b")]
    }


def test_names_that_recur_are_told_apart_or_refused():
    save(f"set/{NAMES[row]}/{row // 3}.png" for row in range(12))
    table = write("set/t.csv", "id,label", np.arange(12) // 3, NAMES)
    assert contents(table)["all"] == [(f"{NAMES[row]}/{row // 3}.png", NAMES[row]) for row in range(12)]
    with pytest.raises(ZooError, match="'0' in t.csv may be any of across/0.png"):
        open_dataset(write("set/t.csv", "id,label", range(4), list("abab")))


def test_an_id_means_the_photo_and_not_its_mask(images):
    save((f"set/masks/{each}.png" for each in IDS), (X[..., 0] > 128).astype("u1") * 255)
    assert contents(write("set/labels.csv", "id,label", IDS, NAMES)) == EXPECTED


def test_row_numbers_and_labels_are_not_taken_for_ids(images):
    pd.DataFrame({"photo": [f"gone{row}" for row in range(12)], "label": Y}).to_csv("set/t.csv")
    with pytest.raises(ZooError, match="names no image"):
        open_dataset("set")


def test_a_kaggle_competition():
    save(f"set/train_images/{row}.png" for row in range(1, 12))
    save((f"set/test_images/{row}.png" for row in range(12)), stripes(12, seed=1)[0])
    write("set/train.csv", "id,diagnosis", range(12), np.array([2, 10, 1])[Y])
    write("set/test.csv", "id", range(12))
    write("set/sample_submission.csv", "id,diagnosis", range(12), [1] * 12)
    expected = [(f"train_images/{row}.png", ("2", "10", "1")[Y[row]]) for row in range(1, 12)]
    assert contents("set") == {"train": expected} and contents("set/train.csv") == {"all": expected}
    assert open_dataset("set").class_names == ("1", "2", "10")


def test_a_table_in_each_split_folder_with_a_column_for_each_class():
    for seed, (folder, classes) in enumerate((("train", 3), ("valid", 2))):
        save((f"set/{folder}/{row}.png" for row in range(7)), stripes(7, seed=seed)[0])
        bits = np.eye(classes + 1, dtype=int)[[*np.arange(6) % classes, classes]]
        header = ", ".join(["filename", *("label", "cap", "1")[:classes], "Unlabeled"])
        write(f"set/{folder}/_classes.csv", header, [f"{row}.png" for row in range(7)], *bits.T)
    assert open_dataset("set").task.name == "single_label"
    assert contents("set") == {
        "train": [(f"train/{row}.png", ("label", "cap", "1")[row % 3]) for row in range(6)],
        "validation": [(f"valid/{row}.png", ("label", "cap")[row % 2]) for row in range(6)],
    }


def test_columns_of_0_and_1_that_overlap_are_several_labels(images):
    columns = IDS, [1, 1, 0] * 4, ["0.0", "TRUE", "no"] * 4, [0, 0, 0] * 4
    expected = ["red", "red, blue", "nothing"] * 4
    assert labels(write("set/t.csv", "id,red,blue,green", *columns)) == expected
    table = write("set/t.csv", "id,red,blue,green,by", *columns, ["me", "you"] * 6)
    with pytest.raises(ZooError, match="red, blue, by.*'red..green'"):
        open_dataset(table)
    assert labels(table, label_key="red..green") == labels(table, label_key="red,blue") == expected
    table = write("set/t.csv", "id,red,blue", *columns[:2], ["x", *"01" * 5, "0"])
    with pytest.raises(ZooError, match="could be the label: red, blue"):
        open_dataset(table)
    with pytest.raises(ZooError, match="column 'blue' of t.csv contains 'x'"):
        labels(table, label_key="red,blue")


TAGS = [["a"], ["b"], ["a", "b"], ["c"], ["a", "c"], ["a", "b", "c"]] * 2


@pytest.mark.parametrize(
    "form", [" ".join, ", ".join, "|".join, ";".join, str, json.dumps, lambda tags: str(np.array(tags))]
)
def test_tags(form, images):
    table = write("set/t.csv", "id,label", IDS, list(map(form, TAGS)))
    assert open_dataset(table).class_names == ("a", "b", "c") and labels(table) == list(map(", ".join, TAGS))


@pytest.mark.parametrize(
    "names",
    [("golden retriever", "labrador retriever", "pug"), ("shirt, long", "shirt, short", "hat"), ("None", "A", "a")],
)
def test_a_class_name_is_not_split(names, images):
    dataset = open_dataset(write("set/t.csv", "id,label", IDS, names * 4))
    assert dataset.class_names == tuple(sorted(names)) and dataset.task.name == "single_label"


def test_two_word_labels_are_split_only_on_request(images, capsys):
    names = [f"{colour} {thing}" for colour in ("red", "blue") for thing in ("hat", "shirt", "shoe")] * 2
    table = write("set/t.csv", "id,label", IDS, names)
    assert labels(table) == labels(table, label_key="label:whole") == names
    assert "If they are tags, pass --label-key 'label:split'" in capsys.readouterr().err
    assert open_dataset(table, Keys(label_key="label:split")).class_names == ("blue", "hat", "red", "shirt", "shoe")


def test_a_row_for_each_tag(images):
    ids, tags = zip(*[(each, tag) for each, tags in zip(IDS, TAGS, strict=True) for tag in tags], strict=True)
    table = write("set/t.csv", "id,tag", ids, tags)
    with pytest.raises(ZooError, match="again with another label.*'tag:split'"):
        open_dataset(table)
    assert labels(table, label_key="tag:split") == list(map(", ".join, TAGS))


def test_the_label_column_is_obvious_or_asked_for(images):
    sex = ["m", "f"] * 6
    assert labels(write("set/t.csv", "n,file,sex,Label", range(12), FILES, sex, NAMES)) == NAMES
    assert labels(write("set/t.csv", "id,class_id,class_name", IDS, Y, NAMES)) == NAMES
    table = write("set/t.csv", "id,dx,sex", IDS, NAMES, sex)
    with pytest.raises(ZooError, match="could be the label: dx, sex. Choose one with --label-key"):
        open_dataset("set")
    assert labels("set", label_key="DX") == labels(table, group_key="sex") == NAMES
    with pytest.raises(ZooError, match="Did you mean sex"):
        labels(table, label_key="sez")


def test_numbers_as_labels(images):
    table = write("set/t.csv", "id,y", IDS, ["1E+00", "1.0", "2.000e+00", "-1"] * 3)
    assert labels(table, label_key="y:normalize") == ["1", "1", "2"] * 3
    assert labels(write("set/t.csv", "id,y", IDS, [-1, 1] * 6)) == ["-1", "1"] * 6
    with pytest.raises(ZooError, match="measurements"):
        open_dataset(write("set/t.csv", "id,target", IDS * 2, np.arange(24) / 7))


def test_two_columns_of_images(images):
    table = write("set/t.csv", "left,right,label", FILES, FILES[::-1], NAMES)
    with pytest.raises(ZooError, match="left, right. Choose with --image-key"):
        open_dataset(table)
    assert contents("set", image_key="left") == EXPECTED


@pytest.mark.parametrize(("column", "values"), [("Split", ["Train", "val"]), ("is_valid", [False, True])])
def test_a_column_gives_the_splits(column, values, images):
    table = write("set/t.csv", f"id,kind,{column}", IDS, NAMES, values * 6)
    assert contents(table) == {"train": EXPECTED["all"][::2], "validation": EXPECTED["all"][1::2]}


def test_tables_or_folders_give_the_splits(images):
    write("set/all.csv", "id,label", IDS, NAMES)
    write("set/lists/train.csv", "id,label", IDS[:9], NAMES[:9])
    write("set/lists/test.csv", "ID,Label", IDS[9:], NAMES[9:])
    assert contents("set") == {"train": EXPECTED["all"][:9], "test": EXPECTED["all"][9:]}
    Path("set/lists/test.csv").write_bytes(b"\xff")
    with pytest.raises(ZooError, match="lists/test.csv is not UTF-8"):
        open_dataset("set")
    save(f"other/{'train' if row < 9 else 'test'}/{IDS[row]}.png" for row in range(12))
    assert [len(rows) for rows in contents("set/all.csv", data_dir="other").values()] == [9, 3]


def test_rival_tables_are_asked_about(images):
    for name in ("labels_v1", "labels_v2"):
        write(f"set/{name}.csv", "id,label", IDS, NAMES)
    with pytest.raises(ZooError, match="labels_v1.csv, labels_v2.csv. Give the one"):
        open_dataset("set")


@pytest.mark.parametrize("classes", [CLASSES, ("real_images", "fake_images", "other_images")])
def test_class_folders_keep_their_labels_beside_a_table(classes):
    write_folder(Path("set"), X, Y, classes)
    before = contents("set")
    write("set/prices.csv", "id,label", ["x", "y"], ["cheap", "dear"])
    write("set/sizes.csv", "file,width", IDS, [16, 17] * 6)
    write("set/predictions.csv", "file,label", IDS, [classes[0]] * 12)
    Path("set/log.csv").write_bytes(b"\xff")
    assert contents("set") == before and open_dataset("set").kind == "folder"
    assert labels("set", label_key="width") == ["16", "17"] * 6


@pytest.mark.parametrize(
    ("folders", "column"), [(("HAM_images_part_1", "HAM_images_part_2"), "dx"), (("ann", "bob"), "label")]
)
def test_folders_that_are_no_classes_give_way_to_the_table(folders, column):
    write_folder(Path("set"), X, np.arange(12) % 2, folders)
    write("set/metadata.csv", f"file_name,{column}", [f"{each}.png" for each in IDS], NAMES)
    assert labels("set") == NAMES


def test_tiny_imagenet():
    write_folder(Path("set/train"), X, Y, [f"{name}/images" for name in CLASSES])
    save((f"set/val/images/val_{row}.JPEG" for row in range(3)), stripes(3, seed=1)[0])
    save(["set/test/images/test_0.JPEG"], stripes(1, seed=2)[0])
    Path("set/val/val_annotations.txt").write_text(
        "".join(f"val_{n}.JPEG\t{NAMES[2 - n]}\t0\t0\t9\t9\n" for n in range(3))
    )
    dataset = open_dataset("set")
    assert dataset.class_names == CLASSES and dataset.with_role("test") is None
    assert dataset.split("val").labels.tolist() == [2, 1, 0]


@pytest.mark.parametrize("stored", [X[..., :1], X, np.moveaxis(X, 3, 1)], ids=["grey", "by pixel", "by plane"])
def test_a_column_for_each_pixel(stored):
    rows = stored.reshape(12, -1)
    frame = pd.DataFrame({"label": Y} | {f"pixel{at}": each for at, each in enumerate(rows.T)})
    Path("set").mkdir()
    frame.to_csv("set/train.csv", index=False)
    frame.drop(columns="label").to_csv("set/test.csv", index=False)
    frame.to_csv("bare.csv", index=False, header=False)
    frame[sorted(frame)].to_parquet("sorted.parquet")
    for data in ("set", "bare.csv", "sorted.parquet", frame):
        (split,) = open_dataset(data).splits.values()
        np.testing.assert_array_equal(pixels(split), X[..., : rows.shape[1] // 256])
        assert split.labels.tolist() == Y.tolist()
    with pytest.raises(ZooError, match="make no square"):
        open_dataset(frame.iloc[:, :-1])
    Path("cut.csv").write_bytes(Path("set/train.csv").read_bytes()[:-99])
    with pytest.raises(ZooError, match="Image 12 of cut.csv has blank pixels"):
        open_dataset("cut.csv")


def test_pixels_in_one_cell():
    texts = [" ".join(map(str, image[..., 0].ravel())) for image in X]
    table = write("fer.csv", "emotion,pixels,Usage", Y, texts, ["Training"] * 6 + ["PublicTest", "PrivateTest"] * 3)
    dataset = open_dataset(table)
    np.testing.assert_array_equal(pixels(dataset.splits["test"]), X[7::2, ..., :1])
    assert dataset.splits["validation"].labels.tolist() == Y[6::2].tolist()
    with pytest.raises(ZooError, match="--group-pattern .* has no paths"):
        open_dataset(table, Keys(group_pattern="1"))


def png(image):
    Image.fromarray(image).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def write_shard(path, rows, numbers, feature):
    table = pa.table({"image": [{"bytes": png(X[row]), "path": f"{row}.png"} for row in rows], "kind": numbers})
    features = {"image": {"_type": "Image"}, "kind": feature}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path)
    return path


def test_parquet_as_hugging_face_stores_it(capsys):
    feature = {"_type": "ClassLabel", "names": ["z", "NA", "a, b"]}
    write_shard("set/data/train-00000-of-00003.parquet", range(5), Y[:5], feature)
    write_shard("set/data/train-00001-of-00003.parquet", range(5, 9), Y[5:9], feature)
    write_shard("set/data/test-00000-of-00001.parquet", range(9, 12), [-1] * 3, feature)
    assert contents("set") == {"train": [(f"{row}.png", feature["names"][Y[row]]) for row in range(9)]}
    dataset = open_dataset("set")
    assert dataset.class_names == ("z", "NA", "a, b")
    np.testing.assert_array_equal(pixels(dataset.splits["train"]), X[:9])
    assert "Only 2 of the 3 files of data/train" in capsys.readouterr().err
    shutil.copytree("set/data", "set/other")
    with pytest.raises(ZooError, match="Several tables"):
        open_dataset("set")


def test_parquet_with_several_labels_and_read_into_a_frame():
    feature = {"_type": "Sequence", "feature": {"_type": "ClassLabel", "names": ["a", "b"]}}
    path = write_shard("t.parquet", range(3), [[0, 1], [], [1]], feature)
    assert labels(path) == ["a, b", "nothing", "b"]
    assert contents(pd.read_parquet(path), label_key="kind")["all"] == [
        ("0.png", "0, 1"),
        ("1.png", "nothing"),
        ("2.png", "1"),
    ]


def test_data_frames(images):
    frame = pd.DataFrame({"id": range(12), "label": pd.Categorical(NAMES)})
    assert contents(frame, data_dir="set") == contents(frame.set_index("id"), data_dir="set") == EXPECTED
    assert contents({"train": frame[:9], "val": frame[9:]}, data_dir="set")["validation"] == EXPECTED["all"][9:]
    assert labels(frame.assign(label=TAGS), data_dir="set") == list(map(", ".join, TAGS))
    assert labels(frame.assign(label=[None, 1, 2] * 4), data_dir="set") == ["1", "2"] * 4
    with pytest.raises(ZooError, match="data_dir="):
        open_dataset(frame)


def test_paths_and_labels(images):
    paths = [f"set/{each}" for each in FILES]
    for column in (
        paths,
        tuple(map(Path, paths)),
        np.array(paths),
        pd.Series(paths),
        [Path(each).absolute() for each in paths],
    ):
        assert contents((column, NAMES)) == {"all": list(zip(paths, NAMES, strict=True))}
    assert labels((paths, np.eye(3)[Y])) == labels((paths, Y)) == list(map(str, Y))
    assert labels((paths, ["a", "b", "a b"] * 4)) == ["a", "b", "a b"] * 4
    assert labels((paths, TAGS)) == list(map(", ".join, TAGS))
    assert list(contents(((paths[:9], Y[:9]), (paths[9:], Y[9:])))) == ["train", "validation"]
    with pytest.raises(ZooError, match="11 labels for 12 paths"):
        open_dataset((paths, Y[1:]))


def test_a_column_states_groups_that_compare_across_splits(images, capsys):
    table = write("set/t.csv", "id,label,who,split", IDS, NAMES, ["ann", "", "7"] * 4, ["train"] * 9 + ["test"] * 3)
    splits = open_dataset(table, Keys(group_key="who")).splits
    expected = [digest(b"ann"), -1, digest(b"7")]
    assert [each.images.stated_groups.tolist() for each in splits.values()] == [expected * 3, expected]
    assert "no group to 4 of 12 images: images/001.png" in capsys.readouterr().err
    groups = open_dataset(table, Keys(group_pattern=r"^images/0(\d)")).splits["test"].images.stated_groups
    assert groups.tolist() == [digest(b"0"), digest(b"1"), digest(b"1")]


def test_other_data_loads_no_table_library_and_no_framework(photos):
    code = f"from zoo.data.sources import open_dataset; print(len(open_dataset({str(photos)!r}).class_names))"
    assert python(code, without=("pandas", "pyarrow", "tensorflow", "keras")).stdout == "3\n"
