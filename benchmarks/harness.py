"""Runs one benchmark case as a whole process and keeps its measurements."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from zoo.backends.hardware import processor

HERE = Path(__file__).parent
RESULTS = HERE / "results.json"
WORK = Path(os.environ.get("ZOO_BENCHMARK_DIR", HERE / "work")).resolve()
ZOO = str(Path(sys.executable).with_name("zoo"))
# A peer gets the precision that convzoo takes here. Without the instructions for it, bfloat16 would cripple it.
PRECISION = "bfloat16" if processor()[1] else "float32"

# Each peer gets only what it needs: Keras starts more slowly when JAX or Matplotlib is installed.
ENVIRONMENTS = {
    "keras": ["tensorflow==2.22.1", "keras==3.16.0", "numpy<2.6", "pillow"],
    "probe": ["torch==2.16.*", "transformers==5.27.*", "scikit-learn", "pillow"],
    "sklearn": ["scikit-learn"],
    "torch": ["torch", "torchvision", "timm"],
}

Measurement = dict[str, Any]
Results = dict[str, list[Measurement]]


@dataclass(frozen=True)
class Case:
    """`command(seed)` prepares the inputs and gives a process whose last line of output is JSON.

    Its `untimed_seconds`, if it has them, are taken off the process's time.
    """

    name: str
    command: Callable[[int], Sequence[object]]
    runs: int = 1
    environment: Mapping[str, str] = field(default_factory=dict)
    cold_cache: bool = False
    warm: str | None = None  # a dataset to decode into the cache first
    optional: bool = False  # its suite's tables can be written without it


def peer(environment: str, script: str, *arguments: object) -> list[object]:
    python = WORK / "envs" / environment / "bin" / "python"
    if not python.exists():
        uv = [sys.executable, "-m", "uv", "-q"]
        subprocess.run([*uv, "venv", "--python", sys.executable, str(python.parents[1])], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", str(python)]
        subprocess.run([*uv, *install, *ENVIRONMENTS[environment]], check=True)
    return [python, HERE / "peers" / script, *arguments]


def measure(case: Case, seed: int) -> Measurement:
    command = [str(part) for part in case.command(seed)]
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "cache") if case.cold_cache else WORK / "cache"
        # convzoo switches oneDNN on. By itself, TensorFlow does so only on some processors, so the peers get it too.
        environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1", "ZOO_CACHE_DIR": str(cache), **case.environment}
        output, log = Path(scratch, "stdout"), Path(scratch, "stderr")
        with output.open("w") as stdout, log.open("w") as stderr:
            started = time.perf_counter()
            process = psutil.Popen(command, cwd=scratch, env=environment, stdout=stdout, stderr=stderr)
            private_bytes = _watch_memory(process)
            seconds = time.perf_counter() - started
        if process.returncode:
            raise RuntimeError(f"{case.name} failed:\n{log.read_text()[-2000:]}")
        reported = json.loads(output.read_text().splitlines()[-1])
        seconds -= reported.get("untimed_seconds", 0)
        if saved := [path.stat().st_size for path in Path(scratch).glob("*.keras")]:
            reported["model_bytes"] = sum(saved)
    numbers = {key: round(value, 5) for key, value in reported.items() if isinstance(value, int | float)}
    numbers |= {"scheme": reported["scheme"]} if "scheme" in reported else {}
    return {**numbers, "process_seconds": round(seconds, 2), "private_mb": private_bytes // 2**20}


def _watch_memory(process: psutil.Popen) -> int:
    """Peak resident memory that no file backs, sampled until the process ends."""
    peak = 0
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.02)
    return peak


def read_results() -> Results:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def run(cases: Sequence[Case]) -> None:
    """Seed by seed, so that a machine whose speed drifts is fair to all."""
    compileall.compile_dir(HERE.parent / "zoo", quiet=1)  # as installing it does, and as the peers' libraries are
    for dataset in {case.warm for case in cases if case.warm}:
        code = f"import zoo; zoo.configure(); from benchmarks.inputs import arrays; arrays({dataset!r})"
        environment = {**os.environ, "ZOO_CACHE_DIR": str(WORK / "cache")}
        subprocess.run([sys.executable, "-c", code], cwd=HERE.parent, env=environment, check=True)
    for seed in range(max((case.runs for case in cases), default=0)):
        for case in (case for case in cases if seed < case.runs):
            measurement, results = measure(case, seed), read_results()
            print(case.name, measurement, file=sys.stderr, flush=True)
            results[case.name] = [*results.get(case.name, [])[:seed], measurement]
            lines = [f" {json.dumps(name)}: {json.dumps(results[name])}" for name in sorted(results)]
            RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
