"""convzoo: from a dataset or a folder of photos to a checked, portable Keras model.

Importing this package is quick: each name loads its module, and Keras, only when it is first used.
The names are in `__init__.pyi`.
"""

import types

import lazy_loader

from zoo import data_format

_load_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    """Load a public name. Every function runs with Keras's default image data format set to channels-last."""
    value = _load_attribute(name)
    if isinstance(value, types.FunctionType):
        value = data_format.wrap_with_channels_last(value)
        value.__module__ = __name__  # pickle looks a function up by its module and name
    globals()[name] = value
    return value
