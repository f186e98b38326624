"""Prediction on lists of files, and the encoding of its CSV output."""

import csv
import io
import sys
from pathlib import Path

import pytest
from helpers import stripes
from PIL import Image

import zoo
from zoo.cli.main import app


def save_images(stems):
    Path("images").mkdir()
    for stem, pixels in zip(stems, stripes(len(stems))[0], strict=True):
        Image.fromarray(pixels).save(f"images/{stem}.png")


@pytest.mark.parametrize("name", ["ids.csv", "ids.txt"])
@pytest.mark.parametrize("header", [[], ["id"], ["barcode"], ["My list", "", "id"]])
@pytest.mark.parametrize("ids", [["a3f9", "b771", "c0de"], ["0", "1", "2"], ["my cat", "my dog", "my fox"], ["alone"]])
def test_each_row_of_a_list_gets_one_prediction(name, header, ids, trained):
    save_images(ids)
    Path(name).write_text("\n".join([*header, *ids]))
    predictions = zoo.predict(trained.path, name)
    assert [(prediction.id, prediction.error) for prediction in predictions] == [(row_id, None) for row_id in ids]


@pytest.mark.parametrize("ids", [["d4e2", "a3f9", "b771"], ["7", "10", "11"], ["gone.png", "a.png", "b.png"]])
def test_first_row_of_a_headerless_list_is_kept_if_its_image_is_missing(ids, trained):
    save_images([Path(row_id).stem for row_id in ids[1:]])
    Path("ids.csv").write_text("\n".join(ids))
    predictions = zoo.predict(trained.path, "ids.csv")
    assert [prediction.id for prediction in predictions] == ids
    assert [prediction.error is None for prediction in predictions] == [False, True, True]


def test_text_file_that_is_no_list_does_not_abort_other_predictions(trained):
    save_images(["cat"])
    Path("README.txt").write_text("Photographs\nof pets\n")
    readme, image = zoo.predict(trained.path, ["README.txt", "images/cat.png"])
    assert "names no image" in readme.error and image.error is None


def test_csv_output_is_utf8_under_a_windows_code_page(trained, monkeypatch):
    save_images(["猫"])
    output = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output, encoding="cp1252", errors="backslashreplace"))
    app(["predict", str(trained.path), "images", "--csv"], standalone_mode=False)
    (row,) = csv.DictReader(output.getvalue().decode("utf-8").splitlines())
    assert row["id"] == "猫"
