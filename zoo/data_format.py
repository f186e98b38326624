"""Keras's default image data format, which is channels-last while convzoo's code runs, whatever keras.json says."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

CHANNELS_LAST = "channels_last"


@dataclass
class _Override:
    scope_count: int = 0  # over all threads, since Keras's setting is global
    user_format: str | None = None  # to restore when the last scope ends


_override = _Override()
_lock = threading.RLock()


@contextmanager
def use_channels_last() -> Iterator[None]:
    """Make Keras default to channels-last inside the block. It does not import Keras."""
    with _lock:
        _override.scope_count += 1
        apply_override()
    try:
        yield
    finally:
        with _lock:
            _override.scope_count -= 1
            if not _override.scope_count and _override.user_format:
                sys.modules["keras"].config.set_image_data_format(_override.user_format)
                _override.user_format = None


def apply_override() -> None:
    """Set Keras's default if a `use_channels_last` block is open. Call it again once Keras has been imported."""
    with _lock:
        config = getattr(sys.modules.get("keras"), "config", None)
        if _override.scope_count and config and config.image_data_format() != CHANNELS_LAST:
            _override.user_format = config.image_data_format()
            config.set_image_data_format(CHANNELS_LAST)


def wrap_with_channels_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, running in `use_channels_last`. A generator leaves the block at each `yield`."""
    if not inspect.isgeneratorfunction(function):
        return use_channels_last()(function)

    @functools.wraps(function)
    def iterate(*args: Any, **kwargs: Any) -> Generator[Any]:
        with closing(function(*args, **kwargs)) as generator:
            while True:
                try:
                    with use_channels_last():
                        item = next(generator)
                except StopIteration:
                    return
                yield item

    return iterate
