import signal
import subprocess
import sys

import numpy as np
from helpers import python, zoo_json

from zoo.data import cache
from zoo.data.likeness import record_store

WRITER = """
import os, time, numpy as np
from zoo.data import cache
def chunks():
    print("built")
    yield np.ones(5)
    {between}
    yield np.ones(5)
print(cache.array(cache.name("entry"), (10,), "B", chunks).sum())
"""


def fill(name, value, size=10):
    return cache.array(cache.name(name), (size,), "B", lambda: [np.full(size, value)])


def test_two_runs_at_once_build_an_entry_once(own_cache):
    command = [sys.executable, "-c", WRITER.format(between="time.sleep(1)")]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted(each.communicate()[0] for each in runs) == ["10\n", "built\n10\n"]


def test_a_killed_or_damaged_entry_is_not_trusted(own_cache):
    python(WRITER.format(between="os.kill(os.getpid(), 9)"), status=-signal.SIGKILL)
    assert fill("entry", 2).sum() == 20
    (entry,) = cache.entries()
    entry.write_bytes(entry.read_bytes()[:-3])
    assert fill("entry", 3).sum() == 30


def test_the_least_recently_used_entry_makes_room(own_cache, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE_GB", "0.00025")
    for name in ("a", "b", "a", "c"):
        fill(name, 1, 100_000)
    assert sorted(path.name[0] for path in cache.entries()) == ["a", "c"]
    assert fill("too large", 1, 300_000) is None


def test_the_command_shows_and_clears_it_and_spares_the_users_own_files(own_cache, monkeypatch):
    fill("a", 1, 5000)
    precious = [own_cache / name for name in ("data.npz", "images-2024.npy", "download.partial")]
    for path in precious:
        path.write_bytes(bytes(9000))
    assert 5000 < zoo_json("cache")["bytes"] < 6000
    monkeypatch.setenv("ZOO_CACHE_GB", "0.000006")
    fill("b", 1, 5000)
    assert zoo_json("cache", "--clear")["entries"] == 0
    assert all(path.exists() for path in precious)


def test_clear_removes_training_records_but_no_other_file_beside_them(own_cache):
    record_id = record_store.write_record({"signatures": b"private"})
    user_file = own_cache / cache.TRAINING_SET_SUBDIRECTORY / "photos.zip"
    user_file.touch()
    cache.clear()
    assert record_store.read_record(record_id) is None and user_file.exists()
