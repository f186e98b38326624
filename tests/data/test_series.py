"""Series that must stay on one side of a split, and look-alikes that must not be taken for series or copies."""

from pathlib import Path

import numpy as np
import pytest
from helpers import scene
from PIL import Image, ImageDraw

from zoo.data.likeness.grouping import grouped
from zoo.data.sources import open_dataset
from zoo.data.sources.base import Keys
from zoo.data.splits import partition


def save_pixels(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).save(path)


def get_file_stems(split):
    return [Path(split.describe(index)).stem for index in range(len(split))]


def make_smooth_noise(rng, cell_count):
    cells = rng.normal(size=(cell_count, cell_count)).astype(np.float32)
    return np.asarray(Image.fromarray(cells).resize((128, 128), Image.BICUBIC))


def test_exposures_of_one_part_stay_together_though_names_sort_by_exposure():
    rng = np.random.default_rng(0)
    y, x = np.mgrid[-1:1:128j, -1:1:128j]
    for part in range(40):
        surface = 120 * np.exp(-(x**2) - 0.3 * y**2) * (1 + 0.03 * make_smooth_noise(rng, 4))
        surface *= 1 + rng.uniform(0.02, 0.08) * make_smooth_noise(rng, rng.choice([40, 60, 90, 128]))
        for exposure in range(6):
            left, top, right, bottom = rng.integers(0, 14, 4)
            pixels = surface * (0.7 + 0.2 * exposure) + rng.normal(0, 3, surface.shape)
            path = f"parts/{part % 2}/exposure{exposure}_{100 * part + exposure}.jpg"
            save_pixels(path, pixels[top : 128 - bottom, left : 128 - right])
    splits = partition(open_dataset("parts"))
    train_parts, test_parts = (
        [int(stem.partition("_")[2]) // 100 for stem in get_file_stems(split)] for split in (splits.train, splits.test)
    )
    assert np.isin(test_parts, train_parts).mean() < 0.15 and 36 <= len(test_parts) <= 60


@pytest.mark.parametrize(("video_count", "class_count"), [(4, 2), (16, 4)])
def test_videos_that_were_split_by_frame_are_split_again_by_video(video_count, class_count, capsys):
    rng = np.random.default_rng(0)
    for video in range(video_count):
        background = Image.fromarray(rng.integers(0, 255, (5, 5, 3), np.uint8)).resize((80, 80), Image.BICUBIC)
        tint = rng.uniform(0.2, 1, 3)
        for frame in range(25):
            left, top = rng.integers(12, 20, 2).tolist()
            view = background.rotate(rng.uniform(0, 360), Image.BICUBIC).crop((left, top, left + 48, top + 48))
            path = f"videos/{'test' if frame % 5 == 2 else 'train'}/{video % class_count}/{video}_{frame}.png"
            save_pixels(path, np.asarray(view) * tint + rng.normal(0, 6, (48, 48, 3)))
    splits = partition(open_dataset("videos"))
    train_videos, test_videos = (
        {stem.partition("_")[0] for stem in get_file_stems(split)} for split in (splits.train, splits.test)
    )
    assert not train_videos & test_videos and len(train_videos | test_videos) == video_count
    assert splits.train.counts(class_count).all() and splits.test.counts(class_count).all()
    assert "Each group stays on one side" in capsys.readouterr().err


def test_distinct_boards_under_a_fixed_camera_keep_their_splits(capsys):
    rng = np.random.default_rng(0)
    template = Image.new("RGB", (128, 128), (20, 90, 40))
    for left, top, width, height in np.c_[rng.integers(5, 110, (40, 2)), rng.integers(4, 20, (40, 2))]:
        color = tuple(rng.integers(0, 230, 3).tolist())
        ImageDraw.Draw(template).rectangle((left, top, left + width, top + height), fill=color)
    for directory, image_count in {"train/good": 450, "train/bad": 30, "test/good": 150, "test/bad": 15}.items():
        for index in range(image_count):
            image = template.copy()
            if directory.endswith("bad"):
                left, top = rng.integers(10, 100, 2)
                ImageDraw.Draw(image).ellipse((left, top, left + 24, top + 24), fill=(60, 30, 10))
            image = image.rotate(rng.uniform(-2, 2), Image.BILINEAR, translate=tuple(rng.uniform(-2, 2, 2)))
            pixels = np.asarray(image) * rng.uniform(0.95, 1.05) + rng.normal(0, 3, (128, 128, 1))
            save_pixels(f"boards/{directory}/{index}.jpg", pixels)
    splits = partition(open_dataset("boards"))
    assert len(splits.test) == 165 and len(splits.train) >= 0.97 * 480
    message = capsys.readouterr().err
    assert "own splits are kept" in message and "Each group stays on one side" not in message


def test_stated_groups_replace_the_search_for_copies():
    for index in range(20):
        for size in (64, 72):
            save_pixels(f"photos/{index % 2}/{index}_{size}.png", np.asarray(scene(index).resize((size, size))))

    def count_groups(keys):
        return len(set(grouped(open_dataset("photos", keys)).splits["all"].groups))

    assert (count_groups(Keys()), count_groups(Keys(group_pattern=".*"))) == (20, 40)


@pytest.mark.parametrize("noise", [0.3, 1])
def test_empty_fields_and_single_spots_give_a_stratified_hold_out(noise):
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:64, :64]
    labels = np.arange(400) % 2
    spot_x, spot_y = rng.uniform(8, 56, (2, 400, 1, 1))
    spots = 200 * np.exp(-((x - spot_x) ** 2 + (y - spot_y) ** 2) / 18)
    images = (30 + rng.normal(0, noise, spots.shape) + spots * labels[:, None, None]).round().astype(np.uint8)
    assert np.abs(partition(open_dataset((images, labels))).test.counts(2) - 40).max() <= 10


@pytest.mark.parametrize("seed", range(8))
def test_a_large_group_does_not_skew_the_hold_out(seed):
    images = np.random.default_rng(seed).integers(0, 256, (400, 4, 4, 1), np.uint8)
    dataset = open_dataset((images, np.arange(400) // 200))
    dataset.splits["train"].images.stated_groups = np.r_[np.zeros(75, int), np.ones(75, int), np.arange(2, 252)]
    assert np.abs(partition(dataset).test.counts(2) - 40).max() <= 10
