"""After Simonyan and Zisserman 2014 (arXiv 1409.1556), narrower and with batch norm."""

from collections.abc import Sequence

from zoo.errors import require_whole
from zoo.lazy import keras
from zoo.models.blocks import Body, Tensor, conv, norm, normalize, pooled, sizes, slide
from zoo.models.registry import NORMED, SMALL_IMAGES, register


@register(SMALL_IMAGES, training=NORMED)
def vgg_small(images: Tensor, *, filters: Sequence[int] = (32, 64, 128), depth: int = 2, dropout: float = 0.0) -> Body:
    """Stacks of 3×3 convolutions, each stack followed by a max pool."""
    require_whole("depth", depth)
    x = normalize(images)
    for stage, width in enumerate(sizes("filters", filters), 1):
        for index in range(1, depth + 1):
            x = norm(conv(x, width, 3, name=f"stage{stage}-conv{index}"), "relu", name=f"stage{stage}-norm{index}")
        x = slide(keras.layers.MaxPooling2D(2, name=f"stage{stage}-pool"), x)
    return pooled(x, dropout)
