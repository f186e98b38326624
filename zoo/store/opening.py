"""From a file to a model: stock Keras where it is sure to be right, else a rebuild from the config."""

from __future__ import annotations

import shutil
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from zoo.errors import ZooError, first_line, innermost
from zoo.lazy import keras
from zoo.store import old_graphs, old_layers
from zoo.store.contents import Damaged, Saved


def model_in(saved: Saved) -> keras.Model:
    keras.version()  # imports Keras now, so that a missing backend is not blamed on the file
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".*freshly-initialized")  # Keras only warns when it leaves weights unread
        if saved.is_archive and not old_layers.changed_meaning(saved):
            with suppress(Exception):  # the rebuild either gets past the cause or names it
                return _stock_load(saved.path)
        try:
            return _rebuilt(saved)
        except Damaged:
            raise
        except Exception as error:  # a foreign file can fail anywhere inside Keras
            cause = innermost(error)
            kind = "" if isinstance(cause, ZooError) else f"{type(cause).__name__}: "
            raise saved.refusal(kind + first_line(cause)) from error


def _stock_load(path: Path) -> keras.Model:
    if path.suffix == ".keras":
        return keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    with tempfile.TemporaryDirectory() as folder:  # Keras goes by the suffix
        return _stock_load(shutil.copyfile(path, Path(folder, "model.keras")))


def _rebuilt(saved: Saved) -> keras.Model:
    from zoo.store import old_weights  # h5py would slow down every command's start

    whole = old_graphs.rebuild(saved)
    old_weights.fill(whole, saved)
    return whole.layer
