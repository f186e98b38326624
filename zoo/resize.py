"""The rule that turns a picture of any size into a model's input."""

import math
from dataclasses import dataclass, replace

from zoo.errors import ZooError, require_choice, require_switch, require_whole

Shape = tuple[int, int, int]
Range = tuple[float, float]
ValueRange = Range | str | None
OWN, DIVIDED = "own", "divided"
MODES = ("crop", "pad", "stretch")
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")
DECODER_VERSION = 2
MAX_INPUT_SIDE = 4096
MAX_PIXELS = 300_000_000  # in a picture before it is resized


def image_shape(shape: object) -> Shape:
    if not isinstance(shape, tuple | list) or len(shape) != 3:
        raise ZooError(f"input_shape must be (height, width, channels), such as (28, 28, 1); got {shape!r}.")
    for name, size in zip(("height", "width", "channels"), shape, strict=True):
        require_whole(f"input_shape's {name}", size)
    if max(shape) > MAX_INPUT_SIDE:
        raise ZooError(f"input_shape {tuple(shape)} is past the limit of {MAX_INPUT_SIDE} on each axis.")
    return int(shape[0]), int(shape[1]), int(shape[2])


def _checked_range(ends: object) -> Range:
    match ends:
        case (int() | float() as low, int() | float() as high) if -math.inf < low < high < math.inf:
            return float(low), float(high)
    raise ZooError(f"value_range must be (low, high); got {ends!r:.40}.")


@dataclass(frozen=True)
class Resize:
    """How a picture of another shape is made to fit.

    "crop" scales it until it just covers (height, width) / crop_fraction, and keeps the centre. "pad" scales it until
    it just fits, and adds black. "stretch" scales each side by itself, as Keras's own loaders do.

    `value_range` is for pixels of more than 8 bits: the values that become 0 and 255. With None, 16 bits are divided
    by 257, and a picture that would lose its contrast is refused. DIVIDED, for models of format 1, only warns of
    that. OWN stretches each picture by its own range.

    With `antialias`, the interpolation kernel widens when downscaling, as in Pillow and torchvision. Without it, the
    kernel has a fixed width, as in `tf.image.resize` and `keras.utils.image_dataset_from_directory`.

    `decoder_version` 1, for models of formats 1 and 2, does not invert high-bit-depth WhiteIsZero TIFFs, and
    composites all transparency on white.
    """

    height: int
    width: int
    channels: int
    crop_fraction: float = 1.0
    interpolation: str = "bilinear"
    mode: str = "crop"
    value_range: ValueRange = None
    antialias: bool = True
    decoder_version: int = DECODER_VERSION

    def __post_init__(self) -> None:
        image_shape(self.shape)
        require_choice("resize", self.mode, MODES)
        require_choice("interpolation", self.interpolation, INTERPOLATIONS)
        require_switch("antialias", self.antialias)
        if self.decoder_version not in range(1, DECODER_VERSION + 1):
            raise ZooError(f"decoder_version must be from 1 to {DECODER_VERSION}; got {self.decoder_version!r}.")
        if not isinstance(self.crop_fraction, int | float) or not 0.1 <= self.crop_fraction <= 1:
            raise ZooError(f"crop_fraction must lie between 0.1 and 1; got {self.crop_fraction!r}.")
        if self.value_range not in (None, OWN, DIVIDED):
            object.__setattr__(self, "value_range", _checked_range(self.value_range))  # JSON gives a list

    @property
    def shape(self) -> Shape:
        return self.height, self.width, self.channels

    @property
    def area(self) -> int:
        return self.height * self.width

    def with_shape(self, shape: Shape) -> Resize:
        return replace(self, height=shape[0], width=shape[1], channels=shape[2])

    def with_mode(self, mode: str | None) -> Resize:
        return self if mode in (None, self.mode) else replace(self, mode=str(mode), crop_fraction=1.0)

    def for_training(self, value_range: ValueRange) -> Resize:
        """Return the rule for a new training run, which uses its own data's `value_range` and the current decoder."""
        return replace(self, value_range=value_range, decoder_version=DECODER_VERSION)

    def scaled_size(self, width: int, height: int) -> tuple[int, int]:
        """The (width, height) to scale to before cropping or padding, rounded down as torchvision does."""
        if self.mode == "stretch":
            return self.width, self.height
        if self.mode == "pad":
            scale = min(self.width / width, self.height / height)
            return max(1, round(width * scale)), max(1, round(height * scale))
        cover_width, cover_height = int(self.width / self.crop_fraction), int(self.height / self.crop_fraction)
        if width * cover_height >= height * cover_width:
            return width * cover_height // height, cover_height
        return cover_width, height * cover_width // width
