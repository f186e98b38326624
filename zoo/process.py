"""Process-wide settings. Nothing here has an effect until `configure` is called."""

import gc
import json
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from zoo import internals
from zoo.resize import MAX_PIXELS

# What Keras imports if it is there, for features that convzoo does not use, and what each backend needs of that.
_OPTIONAL_IMPORTS = {"tensorflow", "jax", "matplotlib", "pandas", "scipy", "sklearn", "IPython"}
_NEEDED: dict[str, set[str]] = {"tensorflow": {"tensorflow"}, "jax": {"jax", "scipy"}, "torch": set()}


@dataclass
class _Settings:
    configured: bool = False
    hush: bool = False
    lean_imports: bool = False


_settings = _Settings()
_hushing = threading.Lock()
_saved_stderr: list[int] = []  # a copy of stderr for each block that is hushed now, the real one first


def configure(*, verbose: bool = False, deterministic: bool = False, lean_imports: bool = False) -> None:
    """Opt in to the settings that the `zoo` command uses. Call it before importing Keras or TensorFlow.

    It switches oneDNN on, lets GPU memory grow on demand, keeps what is compiled for a GPU in the cache, raises
    Pillow's limit on pixels to convzoo's and, unless `verbose`, hides TensorFlow's logs. Environment variables that are
    already set win. `deterministic` makes every run so.
    `lean_imports` starts Keras sooner by hiding pandas, SciPy, Matplotlib, scikit-learn and the other backends from it,
    so Keras's own support for those is lost in this process.
    """
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the same for JAX, which would take 75%
    if deterministic:
        os.environ.update(TF_DETERMINISTIC_OPS="1", TF_NUM_INTEROP_THREADS="1")
    if not verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs each odd tag of each file
    _settings.configured, _settings.hush, _settings.lean_imports = True, not verbose, lean_imports


def is_configured() -> bool:
    return _settings.configured


def is_deterministic() -> bool:
    return os.environ.get("TF_DETERMINISTIC_OPS") == "1"


@contextmanager
def hushed() -> Iterator[None]:
    """Silence a library whose native code writes straight to stderr, whatever its log level."""
    if not _settings.hush or sys.platform == "win32":  # its console raises on any print while it is redirected
        yield
        return
    with _hushing, Path(os.devnull).open("wb") as nowhere:
        _saved_stderr.append(os.dup(2))
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        with _hushing:  # whichever thread leaves last gets the real one
            sys.stderr.flush()
            os.dup2(_saved_stderr[-1], 2)
            os.close(_saved_stderr.pop())


@contextmanager
def importing(name: str) -> Iterator[None]:
    """Surrounds the import of a heavy library."""
    backend = _keras_backend() if name in ("keras", "tensorflow") else ""
    is_framework = name in ("keras", backend)
    is_lean = _settings.lean_imports and is_framework and backend in _NEEDED
    if is_framework and backend == "tensorflow" and _settings.configured and backend not in sys.modules:
        from zoo.backends import xla_cache

        xla_cache.keep_compiled()
    if _settings.lean_imports:
        gc.disable()  # the collector would walk a million new objects again and again, and free none
    try:
        with internals.not_installed(_OPTIONAL_IMPORTS - _NEEDED[backend] if is_lean else ()), hushed():
            yield
            if is_lean and name == "keras":
                internals.let_keras_look_for_tensorflow()
    finally:
        if _settings.lean_imports:
            gc.freeze()
            gc.enable()


def _keras_backend() -> str:
    """The one that Keras will choose when it is imported."""
    if chosen := os.environ.get("KERAS_BACKEND"):
        return chosen
    try:
        settings = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json").expanduser().read_bytes()
        return json.loads(settings).get("backend", "tensorflow")
    except OSError, ValueError, RuntimeError:
        return "tensorflow"


def cores() -> int:
    """The processor cores that this process may use."""
    return os.process_cpu_count() or 1
