"""`zoo.freeze` and `zoo.unfreeze`: the two stages of transfer learning in one's own `fit`."""

from __future__ import annotations

from zoo import console
from zoo.errors import ZooError, require_number
from zoo.lazy import keras
from zoo.models import evidence, graph, outputs
from zoo.models.whitening import WHITEN
from zoo.pretrained import heads


def freeze(model: keras.Model) -> keras.Model:
    """Freeze the backbone in place, so that `fit` trains only the head.

    The head is the classification layer, and the layers just before it that have learned nothing yet.
    A compiled model is compiled again, since Keras would not notice the change.

    Returns:
        The same model.
    """
    nodes = graph.trace(_built(model), unfold=True)
    outputs.count_in_row(model.name, nodes[-1].output.shape[1:])  # refuses a backbone
    head = {node.layer for node in heads.head_nodes(model, nodes, nodes[-1].output)}
    layers = [node.layer for node in nodes if getattr(node.layer, "weights", None)]
    backbone = [layer for layer in layers if layer not in head]
    if any(map(evidence.has_learned, backbone)):
        while evidence.has_learned(backbone[-1]) is False:
            backbone.pop()
    _thaw(model)
    for layer in backbone:
        layer.trainable = False
    return _compiled_again(model)


def unfreeze(model: keras.Model, *, learning_rate: float = 1e-5) -> keras.Model:
    """Let `fit` train the backbone too, in place.

    Batch norm stays frozen: the statistics of a few small batches would undo what the other layers have learned.

    Args:
        model: A `keras.Model`.
        learning_rate: A compiled model is compiled again, with a new optimizer of the same kind at this rate.

    Returns:
        The same model.
    """
    require_number("learning_rate", learning_rate, zero=False)
    _thaw(_built(model))
    for layer in graph.all_layers(model):
        if isinstance(layer, keras.layers.BatchNormalization) or layer.name in (WHITEN, evidence.CHANNEL_MIXER):
            layer.trainable = False
    return _compiled_again(model, learning_rate=float(learning_rate))


def _thaw(model: keras.Model) -> None:
    """On TensorFlow, `model.trainable = True` does not reach the layers of a model that is trainable itself."""
    for layer in graph.all_layers(model):
        layer.trainable = True


def _built(model: object) -> keras.Model:
    if not isinstance(model, keras.Model):
        raise ZooError(f"The model must be a keras.Model, as zoo.load gives; got a {type(model).__name__}.")
    if not model.built:
        raise ZooError(f"'{model.name}' has no weights yet. Give it a keras.Input, or call it on a batch.")
    return model


def _compiled_again(model: keras.Model, **changes: float) -> keras.Model:
    """Keras keeps the step that it traced, and an optimizer knows only the weights that it began with."""
    if not model.compiled or model.optimizer is None:
        return model
    try:
        settings = keras.saving.deserialize_keras_object(model.get_compile_config())
    except TypeError, ValueError:  # a loss or a metric of the user's own
        model.compiled = False  # so that `fit` asks for it
        console.note(f"'{model.name}' was compiled with custom objects. Call compile() again before fit().")
        return model
    optimizer = getattr(settings["optimizer"], "inner_optimizer", settings["optimizer"])  # inside a loss scaler
    model.compile(**settings | {"optimizer": type(optimizer).from_config(optimizer.get_config() | changes)})
    return model
