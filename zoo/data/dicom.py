"""Single-frame DICOM files, read through pydicom."""

from typing import IO, Any

import numpy as np

from zoo.data.bad_image import BadImage, SeveralPictures, UnsupportedImageError, translate_parser_errors
from zoo.data.raster import Raster

SIGNATURE_OFFSET, SIGNATURE = 128, b"DICM"
_RADIOGRAPH_MODALITIES = ("CR", "DX", "MG")
_MAX_UINT16 = 2**16 - 1


class Dicom:
    """An open DICOM file, whose pixel data is decoded by `read`."""

    def __init__(self, stream: IO[bytes]) -> None:
        import pydicom

        with translate_parser_errors():
            self._dataset = pydicom.dcmread(stream)
            if "Rows" not in self._dataset:
                raise BadImage("a DICOM file without an image")
            self.width, self.height = int(self._dataset.Columns), int(self._dataset.Rows)
            frame_count = int(self._dataset.get("NumberOfFrames") or 1)
        if frame_count > 1:
            raise SeveralPictures(
                f"it holds {frame_count} DICOM frames. Save the frame, or the projection, that is to be classified "
                "as a file of its own"
            )

    def close(self) -> None:
        self._dataset.clear()

    def read(self) -> Raster:
        """Return RGB for a color image, and otherwise the modality's values, with black at the minimum."""
        from pydicom.pixels import apply_color_lut

        with translate_parser_errors():
            stored_values = _decode_pixel_data(self._dataset)
            if self._dataset.PhotometricInterpretation == "PALETTE COLOR":
                return Raster(apply_color_lut(stored_values, self._dataset)[..., :3])
            if self._dataset.BitsAllocated == 1:
                return Raster(stored_values[..., None] * np.uint8(255))
            if stored_values.ndim == 3:  # pydicom has converted YBR to RGB
                return Raster(stored_values)
            return Raster(_convert_grayscale(stored_values, self._dataset)[..., None])


def _decode_pixel_data(dataset: Any) -> np.ndarray:
    from pydicom.pixels import get_decoder
    from pydicom.uid import JPEGExtended12Bit

    transfer_syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(transfer_syntax)
    except NotImplementedError:
        raise UnsupportedImageError(f"pydicom cannot decode {transfer_syntax.name}. Convert it to PNG") from None
    usable_plugins = set(decoder.available_plugins)
    if transfer_syntax == JPEGExtended12Bit and dataset.BitsStored > 8:
        usable_plugins.discard("pillow")  # it is listed for this syntax, but decodes only 8 bits of it
    if transfer_syntax.is_compressed and not usable_plugins:
        raise UnsupportedImageError(
            f"its compression, {transfer_syntax.name}, needs a plugin for pydicom. "
            "Run: pip install pylibjpeg pylibjpeg-libjpeg pylibjpeg-openjpeg"
        )
    return dataset.pixel_array


def _convert_grayscale(stored_values: np.ndarray, dataset: Any) -> np.ndarray:
    """Apply the rescale or the modality LUT, invert MONOCHROME1, and set a CT image's padding to NaN."""
    stored_range = _get_stored_range(stored_values, dataset)
    values = _apply_modality_transform(stored_values, dataset)
    value_range = _apply_modality_transform(stored_range, dataset)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        values = (float(value_range.min()) + float(value_range.max()) - values.astype(np.float64)).astype(values.dtype)
    if dataset.get("Modality") in _RADIOGRAPH_MODALITIES and values.dtype == np.uint16:
        # Radiographs have no physical unit, and one dataset mixes detectors of 10 to 16 bits.
        return np.rint(values * np.float32(_MAX_UINT16 / value_range.max())).astype(np.uint16)
    if (padding_value := dataset.get("PixelPaddingValue")) is not None and dataset.get("Modality") == "CT":
        return np.where(stored_values == padding_value, np.float32("nan"), values)
    return values


def _get_stored_range(stored_values: np.ndarray, dataset: Any) -> np.ndarray:
    """Return the minimum and maximum that BitsStored allows or, for floats, that the image contains."""
    if stored_values.dtype.kind == "f":
        return np.array([np.nanmin(stored_values), np.nanmax(stored_values)])
    level_count = 2**dataset.BitsStored
    minimum = -level_count // 2 if stored_values.dtype.kind == "i" else 0
    return np.array([minimum, minimum + level_count - 1], stored_values.dtype)


def _apply_modality_transform(stored_values: np.ndarray, dataset: Any) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut

    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(stored_values, dataset)
    slope, intercept = float(dataset.get("RescaleSlope") or 1), float(dataset.get("RescaleIntercept") or 0)
    if (slope, intercept) == (1, 0):
        return stored_values
    return stored_values.astype(np.float32) * slope + intercept
