"""Oquab et al. 2023 (arXiv 2304.07193), and with registers Darcet et al. 2023 (arXiv 2309.16588)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from zoo.lazy import keras
from zoo.models import transformer
from zoo.models.blocks import Body, Tensor, drop, layer_norm, normalize
from zoo.models.pretrained import CheckpointConfig, Pretrained, ReadJson, Take, require_setting
from zoo.models.registry import IMAGENET, TRANSFORMER, register_variant
from zoo.resize import Resize


def _dinov2(
    images: Tensor,
    *,
    patch_size: int | None = None,
    width: int = 384,
    depth: int = 12,
    heads: int | None = None,
    registers: int = 0,
    swiglu: bool = False,
    dropout: float = 0.0,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Body:
    patch = transformer.patch_size_for(images, 14) if patch_size is None else patch_size
    tokens, grid = transformer.embed(normalize(images, mean, std), patch, width, registers)
    tokens = layer_norm(transformer.encode(tokens, depth, heads, swiglu), name="layernorm")
    feature_map = transformer.patch_map(tokens, grid)
    both = [transformer.class_token(tokens), keras.layers.GlobalAveragePooling2D(name="pool")(feature_map)]
    return Body(feature_map, drop(keras.layers.Concatenate(name="features")(both), dropout))


def _config(read: ReadJson) -> CheckpointConfig:
    config, wanted = read("config.json"), read("preprocessor_config.json")
    require_setting(config, "hidden_act", "gelu")
    require_setting(config, "layer_norm_eps", 1e-6)
    height, width = wanted["crop_size"]["height"], wanted["crop_size"]["width"]
    interpolation = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}[wanted["resample"]]
    resize = Resize(height, width, 3, height / wanted["size"]["shortest_edge"], interpolation)
    classifies = any(name.endswith("ForImageClassification") for name in config.get("architectures", ()))
    labels = config["id2label"] if classifies else {}
    options = {
        "patch_size": config["patch_size"],
        "width": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "registers": config.get("num_register_tokens", 0),
        "swiglu": config.get("use_swiglu_ffn", False),
        "mean": wanted["image_mean"],
        "std": wanted["image_std"],
    }
    return CheckpointConfig(resize, tuple(labels[str(index)] for index in range(len(labels))), options)


def _convert(layer: keras.Layer, name: str, take: Take) -> list[np.ndarray]:
    has_registers = take("embeddings.register_tokens", default=np.zeros(0)).size > 0
    return transformer.convert(layer, name, take, antialias=has_registers)


# Their accuracy is by linear probe.
_weights = partial(
    Pretrained,
    family="DINOv2",
    classifier=None,
    read_config=_config,
    convert=_convert,
    relatives={"dinov2": _dinov2, "dinov2_with_registers": _dinov2},
)
_PATCHES = "\n\n`patch_size` is 14, or less on images under 56 px. `heads` is one for each 64 of `width`."
register_variant(
    IMAGENET,
    "dinov2_small",
    "Vision transformer, classifying from the class token and the mean patch." + _PATCHES,
    _dinov2,
    pretrained=_weights(
        "facebook/dinov2-small",
        "dinov2",
        22_388_200,
        6_124_329_984,
        0.811,
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    ),
    training=TRANSFORMER,
)
register_variant(
    IMAGENET,
    "dinov2_base",
    "DINOv2 at twice the width: better features for four times the work." + _PATCHES,
    partial(_dinov2, width=768),
    pretrained=_weights(
        "facebook/dinov2-base",
        "dinov2",
        87_242_728,
        23_162_763_264,
        0.845,
        revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    ),
    training=TRANSFORMER,
)
