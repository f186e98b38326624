"""Choosing the devices and the precision of a run."""

import platform
import sys
from functools import cache
from pathlib import Path

from zoo import backends, process
from zoo.backends.base import Backend, Hardware, selected
from zoo.errors import ZooError, require_choice, require_switch
from zoo.lazy import extra

PRECISIONS = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}
_PRECISIONS_BY_GPU_GENERATION = ("float32", "float16", "bfloat16")  # the oldest card decides


def check_request(device: str, precision: str = "auto", xla: bool | None = None, deterministic: bool = False) -> None:
    """Refuse what `detect` would, before any data is read. Only asking for a GPU imports a framework."""
    require_choice("device", device, ("auto", "cpu", "gpu"))
    require_choice("precision", precision, ("auto", *PRECISIONS))
    require_switch("xla", False if xla is None else xla)
    require_switch("deterministic", deterministic)
    if device == "gpu" and not (backend := backends.current()).gpus:
        raise ZooError(f"{backend.name} finds no GPU. {_advice(backend)}")


def _advice(backend: Backend) -> str:
    if sys.platform == "darwin":
        return f"On a Mac, that takes Apple silicon and KERAS_BACKEND=torch. {extra('torch')}"
    if sys.platform == "win32":  # where pip would install PyTorch's build for the CPU
        return (
            "On Windows, that takes an NVIDIA driver, KERAS_BACKEND=torch and PyTorch's CUDA build. "
            "Run: pip install uv && uv pip install --upgrade --torch-backend=auto torch"
        )
    return f"It needs an NVIDIA driver and CUDA support. {extra(backend.gpu_extra)}"


def detect(
    device: str = "auto",
    precision: str = "auto",
    xla: bool | None = None,
    deterministic: bool = False,
    *,
    spread: bool = True,
) -> Hardware:
    """Without `spread`, one device, which is all that running a frozen model uses."""
    check_request(device, precision, xla, deterministic)
    backend, deterministic = backends.current(), deterministic or process.is_deterministic()
    if device != "cpu" and (gpus := backend.gpus):
        device, name, memory = "gpu", gpus[0].name, min(gpu.memory for gpu in gpus)
        fastest = min((gpu.precision for gpu in gpus), key=_PRECISIONS_BY_GPU_GENERATION.index)
    else:
        device, (name, has_bfloat16), memory = "cpu", processor(), 0
        if xla and precision == "bfloat16":  # XLA's fused convolutions for the CPU can then give garbage
            raise ZooError("On a CPU, XLA can give wrong results in bfloat16. Leave out --xla or --precision.")
        fastest = "bfloat16" if has_bfloat16 and backend.is_quick_in_cpu_bfloat16 and not xla else "float32"
    xla = backend.uses_xla(device == "gpu", xla, deterministic)
    hardware = Hardware(
        backend, device, name, fastest if precision == "auto" else precision, xla, deterministic, memory
    )
    if hardware.on_gpu and process.is_configured():
        backend.keep_compiled(hardware)
    return backend.spread(hardware) if spread else hardware


def current() -> Hardware:
    """That of the run which is under way, else the best single device."""
    return selected.get() or detect(spread=False)


@cache
def processor() -> tuple[str, bool]:
    """The processor's name, and whether it multiplies bfloat16 natively. Only Linux tells us."""
    source = Path("/proc/cpuinfo")
    lines = source.read_text().partition("\n\n")[0].splitlines() if source.exists() else []
    facts = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return facts.get("model name", platform.machine()), "avx512_bf16" in facts.get("flags", "")
