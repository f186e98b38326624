"""Dosovitskiy et al. 2020 (arXiv 2010.11929). DeiT and DeiT III (Touvron et al. 2020, 2022) are the same network."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from zoo.errors import ZooError, require_choice
from zoo.lazy import keras
from zoo.models import transformer
from zoo.models.blocks import Body, Tensor, drop, layer_norm, normalize, pooled
from zoo.models.pretrained import CheckpointConfig, Pretrained, ReadJson, Take, timm_checkpoint
from zoo.models.registry import IMAGENET, TRANSFORMER, register_variant


def _vit(
    images: Tensor,
    *,
    patch_size: int | None = None,
    width: int = 192,
    depth: int = 12,
    heads: int | None = None,
    pooling: str = "token",
    dropout: float = 0.0,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Body:
    require_choice("pooling", pooling, ("token", "average"))
    patch = transformer.patch_size_for(images, 16) if patch_size is None else patch_size
    tokens, grid = transformer.embed(normalize(images, mean, std), patch, width)
    tokens = transformer.encode(tokens, depth, heads)
    if pooling == "average":
        feature_map = transformer.patch_map(tokens, grid)
        return Body(feature_map, drop(layer_norm(pooled(feature_map).features, name="fc_norm"), dropout))
    tokens = layer_norm(tokens, name="layernorm")
    return Body(transformer.patch_map(tokens, grid), drop(transformer.class_token(tokens), dropout))


_SIZES = {  # width, depth and heads
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "medium": (512, 12, 8),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}
_RELATIVES = {
    f"{family}_{size}_patch{patch}_{side}": partial(_vit, patch_size=patch, width=width, depth=depth, heads=heads)
    for family, sides in (("vit", (224, 384, "dinov2")), ("deit", (224, 384)), ("deit3", (224, 384)))
    for side in sides
    for size, (width, depth, heads) in _SIZES.items()
    for patch in (8, 14, 16, 32)
}
_ARGUMENTS = {"patch_size": "patch_size", "embed_dim": "width", "depth": "depth", "num_heads": "heads"}
_IN_TIMM = {  # from each part of a tensor's name in `transformer`
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.cls_token": "cls_token",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}


def _config(read: ReadJson) -> CheckpointConfig:
    config = read("config.json")
    checkpoint = timm_checkpoint(config, _ARGUMENTS)
    if checkpoint.resize.height != checkpoint.resize.width:
        raise ZooError("Only ViT checkpoints that were trained on square images can be read.")
    options = {
        "patch_size": _RELATIVES[config["architecture"]].keywords["patch_size"],  # on small images too
        "pooling": {"token": "token", "avg": "average"}[config.get("global_pool", "token")],
    }
    return replace(checkpoint, options=options | checkpoint.options)


def _convert(layer: keras.Layer, name: str, take: Take) -> list[np.ndarray]:
    def take_renamed(name: str, default: np.ndarray | None = None) -> np.ndarray:
        for ours, theirs in _IN_TIMM.items():
            name = name.replace(ours, theirs)
        if found := re.fullmatch(r"(.+)\.attention\.attention\.(\w+)\.(\w+)", name):
            block, part, kind = found.groups()
            return np.split(take(f"{block}.attn.qkv.{kind}"), 3)[("query", "key", "value").index(part)]
        return take(name, np.ones(1, np.float32) if name.endswith(".gamma") else default)  # few have LayerScale

    return transformer.convert(layer, name, take_renamed, antialias=True)


register_variant(
    IMAGENET,
    "vit_tiny",
    "The plain vision transformer, classifying from the class token.\n\n"
    "`patch_size` is 16, or less on images under 64 px. `heads` is one for each 64 of `width`.",
    _vit,
    pretrained=Pretrained(
        "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        "vit_tiny_patch16_224",
        5_717_224,
        1_253_683_200,
        0.755,
        revision="7d3afdd0cf93ad84d986eb2d6bcc5812ebd0b106",
        family="ViT",
        classifier="head",
        top=("fc_norm",),
        read_config=_config,
        convert=_convert,
        relatives=_RELATIVES,
    ),
    training=TRANSFORMER,
)
