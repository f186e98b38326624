"""The record of the images that a model learned from, which keeps them out of its later scores.

A .keras file holds one-way digests, and an export holds nothing per image. The rest stays in the cache of the
machine that wrote the file, and the file refers to it by a record id.
"""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zoo.batching import chunks
from zoo.data.dataset import Dataset, Split, split_role
from zoo.data.images import digest
from zoo.data.likeness import record_store
from zoo.data.likeness.grouping import Pool, is_published
from zoo.data.likeness.signatures import SIGNATURE_BYTES, compute_signatures, match_signatures
from zoo.resize import Resize

_DIGEST_BYTES = 6
_ITEM_BYTES = {"digests": _DIGEST_BYTES, "pixel_digests": _DIGEST_BYTES, "signatures": SIGNATURE_BYTES}
_MAX_ARRAY_SIDE_LENGTH = 128  # TFDS's larger images vary in size, so an array never holds their exact pixels
_CHUNK_SIZE = 512


@dataclass(frozen=True, repr=False)
class TrainedOn:
    """Each field of bytes is a sorted set of fixed-size items."""

    digests: bytes = b""  # of each file's bytes or each array's values
    pixel_digests: bytes = b""  # of thumbnails, which survive a change of metadata or of lossless format
    signatures: bytes = b""  # perceptual; `as_dict` omits them
    record_ids: tuple[str, ...] = ()  # of further records, in the cache

    def __repr__(self) -> str:
        return f"TrainedOn({len(self):,} images)"

    def __len__(self) -> int:
        """Return the number of images that this record lists without the cache."""
        digest_count, signature_count = len(self.digests) // _DIGEST_BYTES, len(self.signatures) // SIGNATURE_BYTES
        # Format 2 has no pixel_digests, and lists each image under either a digest or a signature.
        return digest_count if self.pixel_digests else digest_count + signature_count

    def __or__(self, other: TrainedOn) -> TrainedOn:
        content = {
            name: _sort_unique(getattr(self, name) + getattr(other, name), item_bytes)
            for name, item_bytes in _ITEM_BYTES.items()
        }
        return TrainedOn(**content, record_ids=tuple(sorted({*self.record_ids, *other.record_ids})))

    def as_dict(self) -> dict[str, Any]:
        """Return the card's JSON value, which never includes signatures."""
        stored = {
            "digests": base64.b64encode(self.digests).decode(),
            "pixel_digests": base64.b64encode(self.pixel_digests).decode(),
            "record_ids": list(self.record_ids),
        }
        return {name: value for name, value in stored.items() if value}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> TrainedOn:
        """Parse a card's value, with the signatures of format 2. Raises ValueError or TypeError if it is corrupt."""
        encoded = dict(stored)
        record_ids = tuple(encoded.pop("record_ids", ()))
        if not all(map(record_store.RECORD_ID_PATTERN.fullmatch, record_ids)):
            raise ValueError("trained_on has an invalid record id")
        content = {name: base64.b64decode(text, validate=True) for name, text in encoded.items()}
        record = cls(**content, record_ids=record_ids)
        if any(len(getattr(record, name)) % item_bytes for name, item_bytes in _ITEM_BYTES.items()):
            raise ValueError("trained_on is truncated")
        return record

    @classmethod
    def of(cls, dataset: Dataset, used: Iterable[Split]) -> TrainedOn:
        """Return the record of the `used` subsets of a grouped dataset."""
        used = list(used)
        if is_published(dataset):
            parts = [_compute_array_digests(split) if dataset.kind == "tfds" else split.digests for split in used]
            return cls(digests=_pack_digests(np.concatenate(parts)))
        pool = Pool(dataset)
        digests, pixel_digests = pool.joined("digests"), _compute_pixel_digests(pool)
        is_used = np.isin(digests, np.concatenate([split.digests for split in used]))
        # Different images can share a thumbnail. Its digest would then match a held-out image too.
        is_unambiguous = ~np.isin(pixel_digests, pixel_digests[~is_used])
        return cls(
            digests=_pack_digests(digests[is_used]),
            pixel_digests=_pack_digests(pixel_digests[is_used & is_unambiguous]),
            signatures=_sort_unique(compute_signatures(pool, is_used), SIGNATURE_BYTES),
        )

    def prepare_for_model_file(self) -> TrainedOn:
        """Move the signatures to the cache, and return the record that a .keras file holds."""
        return self._move_to_cache("signatures")

    def prepare_for_export(self) -> TrainedOn:
        """Move all per-image data to the cache, and return the record that an export holds."""
        return self._move_to_cache(*_ITEM_BYTES)

    def _move_to_cache(self, *field_names: str) -> TrainedOn:
        content = {name: data for name in field_names if (data := getattr(self, name))}
        if not content:
            return self
        remainder = replace(self, **dict.fromkeys(content, b""))  # type: ignore[arg-type]
        return remainder | TrainedOn(record_ids=(record_store.write_record(content),))

    def load_cached_records(self) -> TrainedOn:
        """Return this record joined with those that it refers to. `record_ids` keeps the ones that the cache lacks."""
        result = replace(self, record_ids=())
        for record_id in self.record_ids:
            content = record_store.read_record(record_id)
            result |= TrainedOn(record_ids=(record_id,)) if content is None else TrainedOn(**content, record_ids=())
        return result

    def matches(self, dataset: Dataset, pool: Pool) -> np.ndarray:
        """Return a mask of the pool's images that this record lists."""
        if not self:
            return np.zeros(len(pool), bool)
        known_digests = np.frombuffer(self.digests + self.pixel_digests, f"S{_DIGEST_BYTES}")
        mask = np.isin(_truncate_digests(pool.joined("digests")), known_digests)
        if not is_published(dataset):
            mask |= np.isin(_truncate_digests(_compute_pixel_digests(pool)), known_digests)
            if self.signatures:
                mask |= match_signatures(pool, self.signatures)
        elif dataset.kind == "tfds":
            for index, split in enumerate(pool.splits.values()):
                if split_role(split.name) != "train":  # which is recognized by the dataset's name, without decoding
                    digests = _truncate_digests(_compute_array_digests(split))
                    if len(digests):
                        mask[pool.owners == index] |= np.isin(digests, known_digests)
        return mask


def _compute_array_digests(split: Split) -> np.ndarray:
    """Return the digests that a TFDS split's images have as arrays, or none if the images are large."""
    if max(split.images.shape[:2]) > _MAX_ARRAY_SIDE_LENGTH:
        return np.zeros(0, np.int64)
    # Training at the images' own size has already decoded them into the cache under this key.
    resize = Resize(*split.images.shape, mode="stretch", value_range=split.images.value_range(split.rows))
    return np.array([digest(image) for batch in split.batches(resize, _CHUNK_SIZE) for image in batch], np.int64)


def _compute_pixel_digests(pool: Pool) -> np.ndarray:
    batches = map(pool.thumbnails, chunks(np.arange(len(pool)), _CHUNK_SIZE))
    return np.array([digest(thumbnail) for batch in batches for thumbnail in batch], np.int64)


def _truncate_digests(digests: np.ndarray) -> np.ndarray:
    low_bytes = digests.astype("<i8").view(np.uint8).reshape(-1, 8)[:, :_DIGEST_BYTES]
    return np.ascontiguousarray(low_bytes).view(f"S{_DIGEST_BYTES}").ravel()


def _pack_digests(digests: np.ndarray) -> bytes:
    return np.unique(_truncate_digests(digests)).tobytes()


def _sort_unique(content: bytes, item_bytes: int) -> bytes:
    return np.unique(np.frombuffer(content, f"S{item_bytes}")).tobytes()
