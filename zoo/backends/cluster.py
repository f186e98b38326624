"""This process's place among the workers that TF_CONFIG names."""

import json
import os
from typing import Any

from zoo.errors import ZooError

_TRAINING_TASK_TYPES = ("chief", "worker")


def cluster() -> dict[str, Any]:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if config:
            config["cluster"][config["task"]["type"]][config["task"]["index"]]
    except (ValueError, LookupError, TypeError) as error:
        raise ZooError(f"TF_CONFIG must be JSON with a cluster and this process's task in it ({error!r}).") from error
    if config and (task_type := config["task"]["type"]) not in _TRAINING_TASK_TYPES:
        raise ZooError(
            f"TF_CONFIG gives this process the task type {task_type!r}, but only 'chief' and 'worker' train. "
            "Rename it in the cluster and the task ('master' is now 'chief'), or unset TF_CONFIG."
        )
    return config


def shard() -> tuple[int, int]:
    """This worker's place, from 0 for the chief, and the number of workers."""
    if not (config := cluster()):
        return 0, 1
    chiefs, workers = (len(config["cluster"].get(role, ())) for role in _TRAINING_TASK_TYPES)
    return config["task"]["index"] + (0 if config["task"]["type"] == "chief" else chiefs), chiefs + workers


def is_chief() -> bool:
    return shard()[0] == 0
