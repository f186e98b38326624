"""The errors that users see, and helpers that word them."""

import difflib
import errno
import math
import numbers
import textwrap
from collections.abc import Hashable, Iterable
from typing import Any


class ZooError(ValueError):
    """A mistake in what was asked for. The message names the cause and the remedy."""


class CheckFailed(RuntimeError):
    """The work ran, but its result cannot be trusted: a diverged run, an export that disagrees."""


class Stopped(BaseException):
    """A signal ended the run after its checkpoint was written. Like KeyboardInterrupt, it is not an Exception."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped. Run the same command with --resume to go on.")
        self.signal_number = signal_number


def listing(names: Iterable[object], most: int = 8) -> str:
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def unknown(kind: str, name: object, known: Iterable[str]) -> ZooError:
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name), choices, n=3, cutoff=0.55)
    advice = f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose from: {listing(choices, 20) or 'none'}."
    return ZooError(f"Unknown {kind} {name!r}. {advice}")


def require_choice(kind: str, name: object, known: Iterable[str]) -> None:
    choices = list(known)
    if not isinstance(name, str) or name not in choices:
        raise unknown(kind, name, choices)


def require_whole(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ZooError(f"{name} must be a whole number of at least {least}; got {value!r}.")


def require_number(name: str, value: Any, *, below: float = math.inf, zero: bool = True) -> None:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not 0 <= float(value) < below or (value == 0 and not zero):
        bounds = ("at least 0" if zero else "above 0") + (f" and below {below:g}" if below < math.inf else "")
        raise ZooError(f"{name} must be a number {bounds}; got {value!r}.")


def require_switch(name: str, value: object) -> None:
    """Python would take "no" and "false" for true."""
    if not isinstance(value, Hashable) or value not in (True, False):
        raise ZooError(f"{name} must be True or False; got {value!r}.")


def as_list(name: str, values: Any, example: str) -> list[Any]:
    """Text is refused: it would be taken apart into letters."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ZooError(f"{name} must be a list, such as {example}; got {values!r:.40}.")
    return list(values)


def is_out_of_memory(error: BaseException) -> bool:
    """In NumPy or any backend, none of which need be imported to tell."""
    by_name = type(error).__name__ in ("ResourceExhaustedError", "OutOfMemoryError")
    signs = ("RESOURCE_EXHAUSTED", "MPS backend out of memory", "DefaultCPUAllocator: ")
    return by_name or isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def is_damage(error: Exception) -> bool:
    """Whether a file's content caused it. Each decompressor has its own errors, and Python may lack some of them."""
    is_the_systems = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)  # EINVAL: a wild seek
    return not (is_the_systems or isinstance(error, ZooError | MemoryError))


def shortened(text: str, most: int) -> str:
    """Cut between words, and show that something is left out."""
    if len(text) <= most:
        return text
    return textwrap.shorten(text, most, placeholder=" ...", break_on_hyphens=False)


def first_line(error: BaseException) -> str:
    """What another library's error says, without its pages of detail."""
    return shortened(next(iter(str(error).strip().splitlines()), type(error).__name__), 300)


def innermost(error: BaseException) -> BaseException:
    """The error that began a chain. A ZooError ends the search: it already words its own cause."""
    chain = [error]
    while not isinstance(error, ZooError) and (inner := error.__cause__ or error.__context__) and inner not in chain:
        chain.append(error := inner)
    return error
