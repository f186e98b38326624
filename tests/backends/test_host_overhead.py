"""The host's work in a GPU run, counted: compilations, dispatches, operators and transfers."""

import contextlib
import itertools
from collections import Counter
from dataclasses import replace

import keras
import pytest
from helpers import write_npz

import zoo
from zoo import backends
from zoo.training.config.recipe_files import find_recipe
from zoo.training.engine import batches

pytestmark = pytest.mark.usefixtures("gpu")

STEPS_PER_EPOCH = 37  # a prime, so that blocks have many lengths
RECIPE = zoo.Recipe(
    model="sprintnet",
    model_options={"widths": (8, 8), "depths": 1},
    epochs=3,
    batch_size=8,
    augment=zoo.Augment(flip=True, shift=1, brightness=0.1),
    grow=(0.75, 1),
    skip=0.5,
    validation=0.1,
    tta=True,
)


def require_backend(backend_name):
    return pytest.mark.skipif(keras.backend.backend() != backend_name, reason=f"for {backend_name}")


def train_with_spy(monkeypatch, spy=contextlib.nullcontext, recipe=RECIPE, image_size=16, **settings):
    """Train with `spy(block)` as a context around each call of the train function. Return the run and its blocks."""
    backend, blocks = backends.current(), []
    make_train_function = type(backend).make_train_function

    def make_spied_function(*arguments):
        train_function = make_train_function(backend, *arguments)

        def train(block):
            blocks.append(block)
            with spy(block):
                return train_function(block)

        return train

    monkeypatch.setattr(backend, "make_train_function", make_spied_function)
    data = write_npz("data.npz", 330, (image_size, image_size, 3))
    return zoo.train(data, recipe=recipe, quiet=True, **settings), blocks


def test_steps_run_in_blocks_and_weights_stay_on_the_device(monkeypatch):
    backend, sent_shapes, read_shapes = backends.current(), [], []
    to_device, convert_to_numpy = backend.to_device, keras.ops.convert_to_numpy
    monkeypatch.setattr(backend, "to_device", lambda array: sent_shapes.append(array.shape) or to_device(array))

    class ReadRecorder(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            monkeypatch.setattr(
                keras.ops, "convert_to_numpy", lambda x: read_shapes.append(x.shape) or convert_to_numpy(x)
            )
            monkeypatch.setattr(keras.Variable, "numpy", lambda variable: pytest.fail(f"{variable.path} was read"))

        def on_train_end(self, logs=None):
            monkeypatch.undo()

    run, blocks = train_with_spy(monkeypatch, callbacks=[ReadRecorder()], patience=3)
    assert (run.card.recipe["grow"], run.card.recipe["skip"]) == (RECIPE.grow, RECIPE.skip) and run.accuracy > 0.9
    assert [step for block in blocks for step in block.steps] == list(range(3 * STEPS_PER_EPOCH))
    assert len(blocks) <= 14 and len({block.signature for block in blocks}) == 2
    assert sent_shapes.count((297, 16, 16, 3)) == 1 and not any("images" in block.inputs for block in blocks)
    # Each block gives a loss, an accuracy and likelihoods. Each epoch gives one batch of validation outputs.
    assert len(read_shapes) <= 3 * len(blocks) + 3 and max(map(len, read_shapes)) == 2


def test_images_that_exceed_the_memory_budget_are_streamed_in_blocks(monkeypatch):
    monkeypatch.setattr(batches, "_MAX_DATASET_FRACTION", 0)
    run, blocks = train_with_spy(
        monkeypatch, recipe=zoo.Recipe(model="perceptron", epochs=2, batch_size=8, validation=0.1)
    )
    assert [len(block.steps) for block in blocks] == [32, 5, 32, 5] and run.accuracy > 0.9
    assert all(block.dataset is None and tuple(block.inputs["images"].shape) == (32, 8, 16, 16, 3) for block in blocks)


def test_batch_callback_runs_after_every_step(monkeypatch):
    losses = []
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: losses.append(logs["loss"]))
    recipe = zoo.Recipe(model="perceptron", epochs=1, batch_size=8, validation=0.1)
    run, blocks = train_with_spy(monkeypatch, recipe=recipe, callbacks=[callback])
    assert len(blocks) == len(losses) == STEPS_PER_EPOCH
    assert losses[-1] == pytest.approx(run.history["loss"][0], abs=1e-5)
    assert losses[-1] == pytest.approx(train_with_spy(monkeypatch, recipe=recipe)[0].history["loss"][0], rel=0.01)


@require_backend("jax")
def test_jax_compiles_few_programs_and_none_in_a_second_run(monkeypatch, own_cache):
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    @contextlib.contextmanager
    def forbid_transfers_and_compilation(block):
        request_count = events["/jax/compilation_cache/compile_requests_use_cache"]
        with jax.transfer_guard_device_to_host("disallow_explicit"):
            yield
        assert events["/jax/compilation_cache/compile_requests_use_cache"] == request_count

    def count_event(event, **details):
        events[event] += 1

    jax.config.update("jax_compilation_cache_dir", None)  # so that convzoo chooses one in the empty cache
    compilation_cache.reset_cache()
    compilation_counts = []
    jax.monitoring.register_event_listener(count_event)
    for seed in (0, 1):
        events = Counter()
        jax.clear_caches()  # as in a new process
        train_with_spy(monkeypatch, forbid_transfers_and_compilation, seed=seed, out=f"{seed}.keras")
        request_count = events["/jax/compilation_cache/compile_requests_use_cache"]
        assert 0 < request_count <= 15 + len(RECIPE.grow) - 1
        compilation_counts.append(request_count - events["/jax/compilation_cache/cache_hits"])
    jax.monitoring.unregister_event_listener(count_event)
    assert compilation_counts[0] > 0 and compilation_counts[1] == 0


@require_backend("tensorflow")
def test_tensorflow_traces_one_loop_for_all_sizes_with_xla(monkeypatch):
    import tensorflow as tf

    from zoo.training.engine.trainer import Trainer

    traces, train_step = [], Trainer.train_step

    def record_trace(trainer, batch):
        is_xla = tf.__internal__.get_enclosing_xla_context() is not None
        traces.append((is_xla, tf.compat.v1.get_default_graph().name.startswith("while_body")))
        return train_step(trainer, batch)

    monkeypatch.setattr(Trainer, "train_step", record_trace)
    train_with_spy(monkeypatch)
    assert traces == [(True, True)]


@require_backend("torch")
@pytest.mark.parametrize(("precision", "max_operator_count"), [("bfloat16", 300), ("float16", 360)])
def test_torch_runs_few_operators_and_never_synchronizes(monkeypatch, precision, max_operator_count):
    from torch.utils._python_dispatch import TorchDispatchMode

    operators, counted_steps, block_indices = Counter(), [], itertools.count()

    class OperatorCounter(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operators[function.__name__.partition(".")[0]] += 1
            return function(*args, **kwargs or {})

    def count_second_block(block):
        if next(block_indices) != 1:
            return contextlib.nullcontext()
        counted_steps.extend(block.steps)
        return OperatorCounter()

    monkeypatch.setattr(batches, "MAX_BLOCK_STEPS", 12)
    recipe = replace(find_recipe("cifar10_large")[0], epochs=1, batch_size=8, grow=(), tta=False, validation=0.1)
    train_with_spy(
        monkeypatch, count_second_block, recipe, 32, model_options={"widths": (4, 8, 8)}, precision=precision
    )
    assert operators["convolution_backward"] >= 6 * len(counted_steps) > 0
    assert operators.total() <= max_operator_count * len(counted_steps)
    assert not operators.keys() & {"_local_scalar_dense", "nonzero", "equal", "is_nonzero", "lift_fresh"}
