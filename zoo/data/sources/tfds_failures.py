"""Why a TFDS dataset could not be prepared, and what to do about it."""

import inspect
import re
from pathlib import Path

from zoo.errors import ZooError, first_line, innermost
from zoo.lazy import tfds

_DISTRIBUTIONS = {
    "cv2": "opencv-python-headless",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "PIL": "pillow",
}
_A_COPY = "prepare it elsewhere and point --data-dir at a copy"
_OTHER_SOURCE = "Try a newer tensorflow-datasets, or get the pictures another way and pass their folder."


def half_prepared(folder: object, symptom: str) -> ZooError:
    return ZooError(
        f"The TFDS folder '{folder}' is half-prepared or damaged ({symptom}). Restore it from a copy, or prepare the "
        "dataset again: pass its name, and a new directory as --data-dir."
    )


def manual_dir(data_dir: Path) -> Path:
    return data_dir / "downloads" / "manual"


def explained(error: Exception, name: str, data_dir: Path, instructions: str | None) -> ZooError:
    """`instructions` are the builder's, if its files must be downloaded by hand."""
    if isinstance(error, ImportError):
        return ZooError(f"Preparing {name} needs another package. {_installing(error)}")
    if download := _failed_download(error):
        return ZooError(f"Could not prepare {name} in '{data_dir}': {download}")
    if instructions is None:
        return ZooError(f"Could not prepare {name} in '{data_dir}': {first_line(error)}\nCorrect that, or {_A_COPY}.")
    folder = manual_dir(data_dir)
    tried = f"\nWith the files that are there now: {error}" if any(folder.glob("*")) else ""
    return ZooError(
        f"{name} must be downloaded by hand, into the manual_dir '{folder}'. Then run again.\n"
        f"{inspect.cleandoc(instructions)}{tried}"
    )


def _installing(error: ImportError) -> str:
    cause: BaseException | None = error
    while cause and not getattr(cause, "name", None):  # TFDS raises its own error from the real one
        cause = cause.__cause__ or cause.__context__
    module = getattr(cause, "name", "").partition(".")[0]
    return f"Run: pip install {_DISTRIBUTIONS.get(module, module)}" if module else first_line(error)


def _failed_download(error: Exception) -> str | None:
    from requests import exceptions

    text, url = str(error), getattr(getattr(error, "request", None), "url", "its address")
    answer = re.search(r"url (\S+)\. HTTP code: (\d+)", text)
    if isinstance(error, tfds.download.DownloadError) and answer:
        if answer[2] in ("408", "429"):
            return f"{answer[1]} answers HTTP {answer[2]}, so its server is busy.\nTry again later."
        return f"{answer[1]} answers HTTP {answer[2]}, so the link is dead or closed to you.\n{_OTHER_SOURCE}"
    if changed := re.match(r"Artifact (\S+), downloaded to .* has wrong checksum", text):
        return f"{changed[1]} gives another file than TFDS expects, such as an error page.\n{_OTHER_SOURCE}"
    if "GDrive URL" in text:
        return f"Google Drive withholds a file, as it does once a quota is used up. {text}\n{_OTHER_SOURCE}"
    if isinstance(error, exceptions.RetryError):
        return f"the server of {url} is failing ({first_line(innermost(error))}).\nTry again later, or {_A_COPY}."
    if isinstance(error, exceptions.RequestException):
        return (
            f"the connection to {url} failed ({first_line(innermost(error))}).\n"
            f"If your network works, that server is down or gone. Try again later, or {_A_COPY}."
        )
    return None
