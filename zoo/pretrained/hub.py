"""Fetching a checkpoint, and reading from its config what it is and how it wants its images."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo import console
from zoo.errors import ZooError, first_line
from zoo.files import PathLike, as_path
from zoo.models import registry
from zoo.models.pretrained import CheckpointConfig, Pretrained
from zoo.pretrained.catalog import checkpoints, is_checkpoint, is_repository

_OWN_WEIGHTS = (None, "imagenet", "pretrained")
_UNKNOWN_LICENSE = "unknown"  # Hugging Face's identifier for it
_MAX_TIMEOUT_SECONDS = 2_000_000  # poll() takes a timeout of at most 2**31 - 1 milliseconds


class _MissingFileError(ZooError):
    """The repository or directory is readable, but has no file of the requested name."""


@dataclass(frozen=True)
class Checkpoint:
    source: str  # a repository or a directory
    revision: str | None  # the commit hash that every file is read at; None for a directory
    family: registry.Family
    pretrained: Pretrained
    config: CheckpointConfig

    def tensors(self) -> Path:
        return _get_file(self.source, "model.safetensors", self.revision)

    def credit(self) -> dict[str, str]:
        """Return the card's `base`: the model, the weights' source and revision, and their license if one is stated."""
        credit = {"model": self.family.name}
        if self.revision:
            credit |= {"weights": self.source, "revision": self.revision}
        else:
            credit["weights"] = as_path("weights", self.source).resolve().name  # a card holds no paths
        catalog_weights = _get_catalog_weights(self.source)
        license_name = catalog_weights.licence if catalog_weights else _read_license(self.source, self.revision)
        if license_name:
            credit["licence"] = license_name
        return credit


def log_license(base: dict[str, Any]) -> None:
    """Print the source and license of each set of pretrained weights in `base`, which is a card's field."""
    if "weights" in base:
        console.note(f"Weights {base['weights']}, license {base.get('licence', 'not stated')}")
    for other_base in base.get("with", ()):
        log_license(other_base)


def find(model: PathLike, weights: PathLike | None = None) -> Checkpoint:
    """The checkpoint of a catalog name, a repository or a folder. Its tensors are not downloaded yet.

    For a catalog name, `weights` may give another repository or folder of the same architecture.
    """
    family: registry.Family | None
    if not is_checkpoint(model):
        family, source = registry.family(model), _source_for(str(model), weights)
    elif weights in _OWN_WEIGHTS:
        family, source = _listed_family(str(model)), str(model)
    else:
        raise ZooError(f"'{model}' brings its own weights. Leave out weights={weights!r}.")

    revision = _resolve_revision(source)

    def read(file_name: str) -> dict[str, Any]:
        return json.loads(_get_file(source, file_name, revision).read_bytes())

    with _reading_config_of(source):
        config = read("config.json")
        architecture = config.get("architecture") or config["model_type"]
        family = family or registry.for_architecture(architecture)
        if family is None or family.pretrained is None:
            raise ZooError(
                f"'{source}' holds a {architecture}, which convzoo cannot build. It reads the usual sizes of these "
                f"families: {', '.join(_families())}. DINOv2 comes from facebook/dinov2-*, and the others from timm/."
            )
        if model in registry.catalog() and architecture != family.pretrained.architecture:
            raise ZooError(f"'{source}' holds a {architecture}, but {model} needs a {family.pretrained.architecture}.")
        return Checkpoint(source, revision, family, family.pretrained, family.pretrained.read_config(read))


def _listed_family(source: str) -> registry.Family | None:
    """The catalog's model with these very weights."""
    names = {each.repository: name for name, each in checkpoints().items()}
    return registry.family(names[source]) if source in names and is_repository(source) else None


def _get_catalog_weights(source: str) -> Pretrained | None:
    """Return the catalog's entry for the repository `source`, or None if it has none."""
    family = _listed_family(source)
    return family.pretrained if family else None


def _families() -> list[str]:
    return sorted({each.family or name for name, each in checkpoints().items()})


def _source_for(name: str, weights: PathLike | None) -> str:
    if name not in checkpoints():
        raise ZooError(f"{name} has no pretrained weights. These do: {', '.join(checkpoints())}.")
    repository = checkpoints()[name].repository
    source = repository if weights in _OWN_WEIGHTS else str(weights)
    local = bool(source) and as_path("weights", source).is_dir()
    if not local and (source.count("/") != 1 or source[0] in "./~"):
        raise ZooError(f"weights must be 'imagenet', a repository such as {repository}, or a folder; got {source!r}.")
    return source


@contextmanager
def _reading_config_of(source: str) -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ZooError(f"The config of '{source}' is damaged or incomplete: {first_line(error)}") from error


def _read_license(source: str, revision: str | None) -> str | None:
    """Return the license in the front matter of the checkpoint's README.md, or None if it states none.

    If README.md cannot be downloaded or parsed, this warns and returns "unknown", so cached weights work offline.
    """
    from huggingface_hub import metadata_load

    try:
        metadata = metadata_load(_get_file(source, "README.md", revision)) or {}
    except _MissingFileError:
        return None
    except Exception as error:  # a failed download, or an error of the YAML parser, which is the client's choice
        console.say(f"The license of '{source}' is recorded as {_UNKNOWN_LICENSE}: cannot read its README.md.\n{error}")
        return _UNKNOWN_LICENSE
    license_name = metadata.get("license_name") or metadata.get("license")
    if isinstance(license_name, list):
        return ", ".join(map(str, license_name))
    return str(license_name) if license_name else None


def _resolve_revision(source: str) -> str | None:
    """Return the commit hash at which to read a repository, or None if `source` is a directory.

    Catalog weights are pinned. Any other repository stays at the commit that the cache has for its default branch.
    """
    if as_path("weights", source).is_dir():
        return None
    catalog_weights = _get_catalog_weights(source)
    if catalog_weights and catalog_weights.revision:
        return catalog_weights.revision
    return _download_file(source, "config.json", None).parent.name  # the cache's layout is snapshots/COMMIT/FILE


def _get_file(source: str, file_name: str, revision: str | None) -> Path:
    """Return the local path of a checkpoint's file. `revision` is the result of `_resolve_revision(source)`."""
    if revision:
        return _download_file(source, file_name, revision)
    directory = as_path("weights", source)
    if not (directory / file_name).is_file():
        raise _MissingFileError(f"The directory '{directory}' has no {file_name}.")
    return directory / file_name


def _download_file(repository: str, file_name: str, revision: str | None) -> Path:
    """Return the path of a file in Hugging Face's cache. A cached file, or its cached absence, needs no request."""
    import huggingface_hub
    from huggingface_hub import constants, errors

    # Some mirrors advise an HF_HUB_ETAG_TIMEOUT of decades, with which every new connection raises an OverflowError.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    missing_file_error = _MissingFileError(f"The repository '{repository}' has no {file_name}.")
    try:
        cached_path = huggingface_hub.try_to_load_from_cache(repository, file_name, revision=revision)
        if cached_path is None:
            console.note(f"Downloading {file_name} of {repository}")
            cached_path = huggingface_hub.hf_hub_download(repository, file_name, revision=revision)
    except errors.RemoteEntryNotFoundError as error:
        raise missing_file_error from error
    except Exception as error:  # the hub's errors and its HTTP client's share no base class
        raise _make_download_error(repository, file_name, revision, error) from error
    if not isinstance(cached_path, str):  # the client's marker for a file that the commit lacks
        raise missing_file_error
    return Path(cached_path)


def _make_download_error(repository: str, file_name: str, revision: str | None, error: Exception) -> ZooError:
    """Return an error with the hub client's whole message, its cause (such as an HTTP status) and the remedies."""
    lines = [f"Could not download {file_name} of {repository} from Hugging Face, and it is not cached."]
    lines += filter(None, str(error).splitlines())
    if error.__cause__:
        lines.append(f"Cause: {first_line(error.__cause__)}")
    command = f"hf download {repository}" + (f" --revision {revision}" if revision else "")
    lines.append(
        "For a gated or private repository, request access and run `hf auth login`. "
        f"Without a network, run `{command}` elsewhere and give that directory instead."
    )
    return ZooError("\n".join(lines))
