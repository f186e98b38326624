"""Progress and notes on stderr, and users' text made safe to show."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from zoo.errors import require_switch

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A plain whole number is left alone: it is shown as it was written.
_NOT_READ_AS_TEXT = re.compile(r"\s*[=+@-]|(?!(0|[1-9]\d{0,10})$)\d[\d.,:/eE%-]*$")
_FORMULA = re.compile(r"\s*([=@]|[+-](?![\w.-]*$))")  # a sign before a lone word or number runs nothing


class _Stderr(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit, and lose a run just because nobody reads its progress any more."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


_stderr = _Stderr(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_quiet = ContextVar("quiet", default=False)


def plain(text: object) -> str:
    """Text that cannot move the cursor or recolour a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match.group())[1:-1], str(text))


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula, or reading 007 or 1-2 as a value."""
    return "'" * bool(_NOT_READ_AS_TEXT.match(text)) + plain(text)


def spreadsheet_id(text: str) -> str:
    """An id must stay as it is to be joined on, so only one that would run as a formula gets the apostrophe."""
    return f"'{plain(text)}" if _FORMULA.match(text) else plain(text)


def note(text: str) -> None:
    if not _quiet.get():
        _stderr.print(plain(text))


def say(message: str) -> None:
    """A message of one or more lines, which `quiet` does not hide."""
    _stderr.print("\n".join(map(plain, message.split("\n"))))


@contextmanager
def quiet(silent: bool = True) -> Iterator[None]:
    require_switch("quiet", silent)
    token = _quiet.set(silent or _quiet.get())
    try:
        yield
    finally:
        _quiet.reset(token)


def progress() -> Progress:
    """A bar that is drawn only where someone can watch it."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=_stderr,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=_quiet.get() or not (_stderr.is_terminal or (_stderr.is_jupyter and find_spec("ipywidgets"))),
    )


def track[T](items: Iterable[T], total: int, description: str) -> Iterator[T]:
    with progress() as bar:
        yield from bar.track(items, total=total, description=plain(description))
