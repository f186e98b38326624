"""The Muon update (Jordan et al. 2024): a step along the orthogonalized momentum, at a fixed kernel norm."""

from __future__ import annotations

from collections import defaultdict

from zoo import backends
from zoo.backends.tensor_list import TensorList
from zoo.lazy import keras
from zoo.models import graph
from zoo.models.blocks import Tensor

# Each Newton-Schulz iteration maps a singular value s to a·s + b·s³ + c·s⁵, which moves it toward 1.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 3
_NORM_EPSILON = 1e-12


def find_kernels(model: keras.Model, include_dense: bool = False) -> list[keras.Variable]:
    """Return the trainable kernels that Muon updates. A kernel of zeros is excluded, as it has no norm to keep.

    Args:
        model: The model to train.
        include_dense: Whether the hidden dense layers are included, beside the convolutions.
    """
    layers = graph.all_layers(model)
    hidden_dense_layers = [layer for layer in layers if include_dense and isinstance(layer, keras.layers.Dense)][:-1]
    candidates = [layer for layer in layers if _is_convolution(layer) or layer in hidden_dense_layers]
    return [layer.kernel for layer in candidates if layer.trainable and layer.get_weights()[0].any()]


def _is_convolution(layer: keras.Layer) -> bool:
    """A dense layer that is applied at every position, as in a transformer, is a 1×1 convolution."""
    if isinstance(layer, keras.layers.Dense | keras.layers.EinsumDense):
        return len((layer.get_build_config() or {}).get("input_shape", ())) > 2
    return isinstance(layer, keras.layers.Conv2D)


def compute_updated_kernels(
    kernels: TensorList, directions: TensorList, learning_rate: Tensor, lr_multipliers: list[float]
) -> TensorList:
    """Return `kernels` after one step against the orthogonalized `directions`.

    Each kernel keeps its norm, so the learning rate is the angle by which its filters rotate, whatever their scale.
    """
    unit_directions = directions / (directions.compute_norms() + _NORM_EPSILON)
    updates = type(kernels)(orthogonalize(unit_directions.tensors))
    norms = kernels.compute_norms()
    multipliers_per_filter = [
        multiplier / kernel.shape[-1] ** 0.5 for multiplier, kernel in zip(lr_multipliers, kernels.tensors, strict=True)
    ]
    stepped_kernels = kernels - updates * (norms * multipliers_per_filter * learning_rate)
    return stepped_kernels * (norms / stepped_kernels.compute_norms())


def orthogonalize(tensors: list[Tensor]) -> list[Tensor]:
    """Return `tensors`, each read as a matrix with one column for each filter, with singular values near 1.

    The tensors must have a norm of at most 1. The iterations run on each matrix's smaller Gram matrix, and Gram
    matrices of the same size share batched products.
    """
    ops = keras.ops
    matrices = [ops.reshape(tensor, (-1, tensor.shape[-1])) for tensor in tensors]
    indices_by_gram_size = defaultdict(list)
    for index, matrix in enumerate(matrices):
        indices_by_gram_size[min(matrix.shape)].append(index)

    results = list(tensors)
    for indices in indices_by_gram_size.values():
        grams = ops.stack([_compute_gram_matrix(matrices[index]) for index in indices])
        for index, factor in zip(indices, ops.unstack(_compute_orthogonalizing_factors(grams)), strict=True):
            matrix = matrices[index]
            product = factor @ matrix if _is_wide(matrix) else matrix @ factor
            results[index] = ops.reshape(product, tensors[index].shape)
    return results


def _is_wide(matrix: Tensor) -> bool:
    return matrix.shape[0] < matrix.shape[1]


def _compute_gram_matrix(matrix: Tensor) -> Tensor:
    transposed = keras.ops.transpose(matrix)
    return matrix @ transposed if _is_wide(matrix) else transposed @ matrix


def _compute_orthogonalizing_factors(grams: Tensor) -> Tensor:
    """Return, for each Gram matrix XᵀX, the symmetric F for which XF is the result of the iterations on X."""
    backend = backends.current()
    multiply = backend.batch_matmul
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    scaled_identity = a * keras.ops.eye(grams.shape[-1])
    product = factor = None
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        if factor is not None:
            grams = multiply(multiply(factor, grams), factor)
        factor = scaled_identity + backend.batch_matrix_polynomial(grams, b, c)
        product = factor if product is None else multiply(product, factor)
    return product
