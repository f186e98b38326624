"""Reading a Keras model file, and writing a .keras file with its card."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

from zoo.errors import ZooError
from zoo.lazy import keras
from zoo.store import contents, opening
from zoo.store.card import CARD_NAME, MAX_CARD_BYTES, Card


def append_card(path: Path, card: Card) -> None:
    """Add the card to a zip archive, or to any other file as an archive at its end."""
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(CARD_NAME, card.to_json())


def archived_card(path: Path, content: bytes | None = None) -> Card | None:
    """Return the card in the zip archive at `path`, or None. `content` is the file's, if it has been read already."""
    with contents.damage_explained(path), zipfile.ZipFile(path if content is None else io.BytesIO(content)) as archive:
        if CARD_NAME not in archive.namelist():
            return None
        if archive.getinfo(CARD_NAME).file_size > MAX_CARD_BYTES:
            raise ZooError(f"The card in '{path}' is past the limit of {MAX_CARD_BYTES // 10**6} MB.")
        return Card.from_json(archive.read(CARD_NAME), path)


def read_card(path: Path) -> Card | None:
    """Check that `path` holds a Keras model, without importing Keras, and give its card if it has one."""
    return archived_card(path) if contents.inspect(path).is_archive else None


def read(path: Path) -> tuple[keras.Model, Card | None]:
    saved = contents.inspect(path)
    card = archived_card(path) if saved.is_archive else None
    return opening.model_in(saved), card
