"""The real images on which a float16 export is compared with the float32 one."""

from importlib.resources import files

import numpy as np

from zoo.batching import evenly_spaced
from zoo.data.decode import fit_array
from zoo.data.sources import Data, open_dataset
from zoo.data.sources.base import Keys
from zoo.resize import Resize

_MIN_IMAGE_COUNT, _MAX_IMAGE_COUNT = 32, 256
_PIXEL_BUDGET = 2**22  # 83 images of 224×224, so that checking a large model takes about as long as converting it


def load_check_images(data: Data | None, keys: Keys, resize: Resize) -> tuple[np.ndarray, str]:
    """Return a uint8 batch that is sampled evenly from the largest split of `data`, and the dataset's name.

    Without `data`, the images are the bundled sample's grayscale photos, repeated over the model's channels.
    """
    image_count = int(np.clip(_PIXEL_BUDGET // resize.area, _MIN_IMAGE_COUNT, _MAX_IMAGE_COUNT))
    if data is None:
        return _load_bundled_images(image_count, resize), "the bundled Fashion-MNIST sample"
    dataset = open_dataset(data, keys)
    split = max(dataset.splits.values(), key=len)
    return split.reader(resize, keep=False)(evenly_spaced(len(split), image_count)), dataset.name


def _load_bundled_images(image_count: int, resize: Resize) -> np.ndarray:
    with files("zoo.data.sample").joinpath("fashion_sample.npz").open("rb") as stream, np.load(stream) as sample:
        images = sample["x_test"]
    grayscale_resize = resize.with_shape((resize.height, resize.width, 1))
    selected_images = images[evenly_spaced(len(images), image_count), ..., None]
    return np.stack([fit_array(image, grayscale_resize) for image in selected_images]).repeat(resize.channels, axis=-1)
