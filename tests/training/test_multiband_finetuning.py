"""Fine-tuning an RGB base on images with more bands."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import zoo


def write_six_band_images(root):
    """Write 16-bit TIFFs whose class shows only in the last three bands."""
    random = np.random.default_rng(0)
    for index in range(60):
        label = index % 3
        pixels = random.integers(0, 2000, (8, 8, 6), np.uint16).repeat(2, axis=0).repeat(2, axis=1)
        pixels[..., 3 + label] += 4000
        Path(root, f"class_{label}").mkdir(parents=True, exist_ok=True)
        path = Path(root, f"class_{label}", f"{random.integers(10**8)}.tif")
        tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig")
    return root


@pytest.mark.parametrize(
    "options", [{"base": "cifar10"}, pytest.param({"effort": "fast", "size": 64}, marks=pytest.mark.hub)]
)
def test_every_band_reaches_the_frozen_backbone(options):
    run = zoo.finetune(write_six_band_images("scenes"), quiet=True, **options)
    assert run.card.resize.channels == 6
    assert run.accuracy > 0.9
