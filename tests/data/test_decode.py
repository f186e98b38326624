import io
import struct
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw

import zoo
from zoo import ZooError
from zoo.data import colour
from zoo.data.decode import BadImage, decode, examine, fit_array
from zoo.data.sources import open_dataset
from zoo.resize import Resize

RGB = Resize(24, 32, 3)
PICTURE = Image.fromarray(np.kron([[10, 90], [170, 250]], np.ones((12, 16))).astype(np.uint8)).convert("RGB")


def encoded(image, kind="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def gap(one, other):
    return np.abs(np.asarray(one, int) - np.asarray(other, int)).mean()


T = Image.Transpose
STORED_AS = [
    None,
    T.FLIP_LEFT_RIGHT,
    T.ROTATE_180,
    T.FLIP_TOP_BOTTOM,
    T.TRANSPOSE,
    T.ROTATE_90,
    T.TRANSVERSE,
    T.ROTATE_270,
]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(kind, orientation):
    exif, turn = Image.Exif(), STORED_AS[orientation - 1]
    exif[0x0112] = orientation
    content = encoded(PICTURE if turn is None else PICTURE.transpose(turn), kind, exif=exif)
    assert gap(decode(content, RGB), PICTURE) < 3
    assert examine(content).shape == (24, 32, 3)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("L", "PNG"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("LA", "PNG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("RGB", "BMP"),
    ],
)
def test_copies_in_other_modes_agree(mode, kind):
    copy = PICTURE.quantize(4) if mode == "P" else PICTURE.convert(mode)
    assert gap(decode(encoded(copy, kind), RGB), PICTURE) < 2


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGB", "JPEG"), ("RGBA", "PNG"), ("P", "PNG"), ("RGB", "TIFF"), ("RGB", "WEBP")]
)
def test_a_colour_profile_is_applied(mode, kind):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_for_blue = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    stored = Image.new("RGB", (32, 24), (51, 102, 204)).convert(mode)
    for profile, seen in ((red_for_blue, (204, 102, 51)), (srgb, (51, 102, 204)), (b"broken", (51, 102, 204))):
        content = encoded(stored, kind, icc_profile=profile)
        assert gap(decode(content, RGB), seen) < 2 and gap(decode(Image.open(io.BytesIO(content)), RGB), seen) < 2


@pytest.mark.parametrize("major_brand", [b"avif", b"mif1"])
def test_avif_with_either_major_brand(major_brand):
    content = encoded(PICTURE, "AVIF", quality=95)
    assert gap(decode(content[:8] + major_brand + content[12:], RGB), PICTURE) < 3


def test_heic_without_its_extra_stops_a_dataset_and_is_read_once_it_is_installed(own_cache, monkeypatch):
    Path("photos/a").mkdir(parents=True)
    pillow_heif.from_pillow(PICTURE).save("photos/a/1.heic")
    with monkeypatch.context() as patch, pytest.raises(ZooError, match=r"1.heic.*pip install .convzoo\[heic\]"):
        patch.setitem(sys.modules, "pillow_heif", None)
        open_dataset("photos")
    assert len(open_dataset("photos").splits["all"]) == 1


def test_heic():
    stream = io.BytesIO()
    pillow_heif.from_pillow(PICTURE).save(stream, quality=95)
    assert gap(decode(stream.getvalue(), RGB), PICTURE) < 3


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bit_grey_is_scaled_not_clipped(kind):
    assert (decode(encoded(Image.fromarray(np.full((4, 4), 30000, np.uint16)), kind), RGB) == 117).all()


def encode_white_is_zero(values):
    stream = io.BytesIO()
    tifffile.imwrite(stream, values, photometric="miniswhite")
    return stream.getvalue()


@pytest.mark.parametrize(("dtype", "maximum"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_white_is_zero_tiff_gives_the_same_image_at_every_depth(dtype, maximum):
    stored = np.asarray(PICTURE.convert("L"))
    content = encode_white_is_zero((stored * (maximum / 255)).astype(dtype))
    for source in (content, Image.open(io.BytesIO(content))):
        assert gap(decode(source, replace(RGB, value_range=(0, maximum))), 255 - stored[..., None]) == 0


def draw_icon(fill, outline, background=(0, 0, 0, 0)):
    icon = Image.new("RGBA", (32, 24), background)
    ImageDraw.Draw(icon).rectangle((4, 4, 27, 19), fill, outline)
    return icon


@pytest.mark.parametrize(
    ("fill", "outline", "expected_background"),
    [("white", "white", 0), ("#ffffff60", "#ffffff60", 0), ("white", "black", 255), ("black", "white", 255)],
)
def test_background_is_black_only_where_white_would_hide_the_shape(fill, outline, expected_background):
    icon = draw_icon(fill, outline)
    for pixels in (
        decode(encoded(icon), RGB),
        decode(encoded(icon.convert("LA")), RGB),
        decode(encoded(icon.quantize(4)), RGB),
        fit_array(np.asarray(icon), RGB),
    ):
        assert (pixels[0] == expected_background).all() and np.ptp(pixels) > 90


def test_only_models_of_earlier_formats_keep_the_earlier_decoding():
    icon, negative = draw_icon("white", "white"), np.full((24, 32), 65535, np.uint16)
    version_1 = replace(RGB, decoder_version=1)
    assert decode(encoded(icon), version_1).min() == decode(encode_white_is_zero(negative), version_1).min() == 255
    on_white, transparent = zoo.predict("mnist", [Image.new("RGB", icon.size, "white"), icon])
    assert transparent.probability == pytest.approx(on_white.probability, abs=1e-6)


def test_transparency_is_composited_on_white():
    icon = Image.new("RGBA", (32, 24))
    icon.paste((0, 0, 0, 255), (0, 0, 16, 24))
    for content in (encoded(icon), encoded(icon.quantize(2)), encoded(icon, "WEBP", lossless=True)):
        pixels = decode(content, RGB)
        assert pixels[:, :16].max() == 0 and pixels[:, 16:].min() == 255


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "I;16"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_flattening_in_strips_changes_no_pixel(mode, channels, monkeypatch):
    values = np.random.default_rng(0).integers(0, 256, (25, 32, 4), np.uint8)
    picture = Image.fromarray(values.view(np.uint16)[..., 0] if mode == "I;16" else values)
    content, resize = encoded(picture.convert(mode)), Resize(25, 32, channels)
    at_once = decode(content, resize)
    monkeypatch.setattr(colour, "_STRIP_PIXELS", 100)
    np.testing.assert_array_equal(decode(content, resize), at_once)


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_read_and_a_larger_claim_is_refused():
    for kind in ("JPEG", "TIFF"):
        assert gap(decode(encoded(Image.new("L", (16320, 12240), 90), kind), RGB), 90) < 1
    content = bytearray(encoded(PICTURE))
    content[16:24] = struct.pack(">II", 60_000, 60_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(BadImage, match="300 megapixels"):
        decode(bytes(content), RGB)


@given(
    st.sampled_from(["JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF"]),
    st.integers(0, 400),
    st.binary(max_size=4),
    st.booleans(),
)
def test_damage_gives_pixels_or_a_bad_image_error(kind, position, junk, cut):
    content = encoded(PICTURE, kind)
    try:
        pixels = decode(content[:position] + junk + (b"" if cut else content[position + len(junk) :]), RGB)
    except BadImage as error:
        assert str(error)
    else:
        assert pixels.shape == RGB.shape


@given(
    st.tuples(*[st.integers(1, 60)] * 4), st.sampled_from([1, 3]), st.sampled_from([1, 3]), st.sampled_from([1, 0.875])
)
def test_files_and_arrays_follow_one_rule(sizes, channels, wanted, fraction):
    pixels = np.random.default_rng(0).integers(0, 256, (*sizes[:2], channels), np.uint8)
    resize = Resize(*sizes[2:], wanted, fraction)
    from_file = decode(encoded(Image.fromarray(pixels.squeeze(-1) if channels == 1 else pixels)), resize)
    assert from_file.shape == resize.shape
    np.testing.assert_array_equal(from_file, fit_array(pixels, resize))
