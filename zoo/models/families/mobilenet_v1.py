"""Howard et al. 2017 (arXiv 1704.04861)."""

from zoo.models.blocks import Body, Strides, Tensor, conv, norm, normalize, pooled, scaled_width
from zoo.models.registry import IMAGENET, MOBILE, register

_FILTERS_AND_STRIDES = [
    (64, 1),
    (128, 2),
    (128, 1),
    (256, 2),
    (256, 1),
    (512, 2),
    *[(512, 1)] * 5,
    (1024, 2),
    (1024, 1),
]


@register(IMAGENET, training=MOBILE)
def mobilenet_v1(images: Tensor, *, width: float = 1.0, dropout: float = 0.0, output_stride: int | None = None) -> Body:
    """Depthwise-separable convolutions, down-sampling by stride alone."""
    strides = Strides(images, output_stride)
    x = conv(normalize(images), scaled_width(32, width), 3, strides.take(2), name="stem")
    x = norm(x, "relu6", name="stem-norm")
    for index, (filters, stride) in enumerate(_FILTERS_AND_STRIDES, 1):
        name = f"block{index}"
        x = norm(conv(x, None, 3, strides.take(stride), name=f"{name}-depthwise"), "relu6", name=f"{name}-norm1")
        x = norm(conv(x, scaled_width(filters, width), 1, name=f"{name}-pointwise"), "relu6", name=f"{name}-norm2")
    return pooled(x, dropout)
