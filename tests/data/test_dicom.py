from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from zoo import ZooError
from zoo.data.decode import BadImage, decode, examine
from zoo.data.sources import open_dataset
from zoo.resize import Resize

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32), np.uint8)
COUNTS = PIXELS.astype(np.uint16)


def write_dicom(path, values, photometric="MONOCHROME2", bits_stored=12, compression=None, **attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, photometric, bits_stored)
    dataset.update(attributes)
    if compression:
        dataset.compress(compression)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return Path(path)


def decode_grayscale(path, value_range):
    return decode(path, Resize(24, 32, 1, value_range=value_range))[..., 0]


@pytest.mark.parametrize(
    ("values", "options", "value_range"),
    [
        (COUNTS + 500, {}, (500, 755)),
        (COUNTS + 500, {"compression": uid.RLELossless}, (500, 755)),
        (4095 - COUNTS, {"photometric": "MONOCHROME1"}, (0, 255)),
        (255 - PIXELS, {"photometric": "MONOCHROME1", "bits_stored": 8}, None),
        (-1 - PIXELS.astype(np.int16), {"photometric": "MONOCHROME1", "bits_stored": 16}, (0, 255)),
        (COUNTS, {"RescaleSlope": 2, "RescaleIntercept": -1024}, (-1024, -514)),
        (4095 - COUNTS, {"photometric": "MONOCHROME1", "RescaleSlope": 2, "RescaleIntercept": 10}, (10, 520)),
        (np.rint(COUNTS / 255 * 1023).astype(np.uint16), {"Modality": "CR", "bits_stored": 10}, (0, 65535)),
        (np.rint(COUNTS / 255 * 16383).astype(np.uint16), {"Modality": "DX", "bits_stored": 14}, (0, 65535)),
    ],
)
def test_grayscale_encodings_give_the_same_image(values, options, value_range):
    np.testing.assert_array_equal(decode_grayscale(write_dicom("a.dcm", values, **options), value_range), PIXELS)


def test_color_image_with_a_tiff_preamble():
    rgb = np.dstack([PIXELS, 255 - PIXELS, PIXELS // 2])
    content = write_dicom("a.dcm", rgb, "RGB", 8).read_bytes()
    np.testing.assert_array_equal(decode(b"II*\0" + content[4:], Resize(24, 32, 3)), rgb)


def test_ct_padding_does_not_widen_the_range():
    values = np.full((24, 32), 100, np.int16)
    values[:8], values[-8:] = -2000, 300
    dataset = pydicom.dcmread(write_dicom("a.dcm", values, bits_stored=16, Modality="CT"))
    dataset.add_new("PixelPaddingValue", "SS", -2000)
    dataset.save_as("a.dcm")
    assert examine(Path("a.dcm")).extent == (100, 300)


def test_class_directories_and_tables_find_the_range_in_modality_units():
    rows = ["file,label"]
    for label, intercept in (("air", -1000), ("bone", 700)):
        values = np.tile(np.array([0, 100], np.uint16), (24, 16))
        path = write_dicom(f"scans/{label}/{label}.dcm", values, RescaleSlope=1, RescaleIntercept=intercept)
        rows += [f"{path},{label}"]
    Path("scans.csv").write_text("\n".join(rows))
    for data in ("scans", "scans.csv"):
        dataset = open_dataset(data)
        assert dataset.class_names == ("air", "bone")
        assert dataset.splits["all"].images.value_range(np.array([0])) == (-1000, -900)


def test_truncated_file_is_a_bad_image():
    content = write_dicom("a.dcm", COUNTS).read_bytes()
    for length in (140, 300, len(content) - 100):
        with pytest.raises(BadImage):
            examine(content[:length])


def test_multiple_frames_stop_a_dataset():
    write_dicom("scans/a/1.dcm", np.stack([COUNTS] * 3))
    with pytest.raises(ZooError, match="1.dcm.*3 DICOM frames"):
        open_dataset("scans")


def test_unsupported_compression_stops_a_dataset():
    dataset = pydicom.dcmread(write_dicom("scans/a/1.dcm", COUNTS))
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = uid.MPEG2MPML, encapsulate([bytes(16)])
    dataset.save_as("scans/a/1.dcm")
    with pytest.raises(ZooError, match="1.dcm.*MPEG2.*Convert"):
        open_dataset("scans")
