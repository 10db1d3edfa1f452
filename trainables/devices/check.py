"""The self-check: what was measured on a kind of device, and the defaults that follow from it."""

import math
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import psutil
from filelock import FileLock
from pydantic import ConfigDict, TypeAdapter

from trainables import cache
from trainables.devices.builds import Build, mismatch
from trainables.devices.host import usable_cores, usable_memory
from trainables.devices.messages import says_out_of_memory
from trainables.devices.nvidia import DEVICE_ORDER, Gpu
from trainables.errors import GpuError
from trainables.training.allocator import ALLOCATOR_ENVIRONMENT

MOST_TRIALS = 4  # on one GPU, unless the user asks for more
GPU_SLOT_HOST_BYTES = 2 * 2**30  # CUDA's libraries take most of it
_GPU_BYTES_PER_TRIAL = 3.5 * 2**30
_LOSS_TOLERANCE = 0.02  # relative; with deterministic kernels they should be equal
_MIN_SPEEDUP = 1.05  # a smaller gain in speed is within the noise of so short a timing
_TIMEOUT_SECONDS = 300  # a first import of torch from a network disk can take minutes


@dataclass(frozen=True)
class Run:
    """The result of training the reference model with nothing else on the device."""

    losses: list[float]  # by epoch
    rate: float  # images a second, once warm
    capture_error: str | None = None


@dataclass(frozen=True)
class Check:
    device: str  # its name and precision
    eager: Run
    graphed: Run | None  # None where there are no CUDA graphs
    rates: dict[int, float]  # images a second over whole short trials, by how many run at once
    disturbed: bool = False  # whether another program was using the GPU

    @property
    def graph_fault(self) -> str | None:
        """Why CUDA graphs are off, or None if they are on."""
        eager, graphed = self.eager, self.graphed
        if graphed is None:
            return "they need an NVIDIA GPU"
        if graphed.capture_error is not None:
            return f"the capture failed ({graphed.capture_error})"
        for ours, theirs in zip(graphed.losses, eager.losses, strict=True):
            if not math.isclose(ours, theirs, rel_tol=_LOSS_TOLERANCE):
                return f"they gave a loss of {ours:.4f} where eager steps gave {theirs:.4f}"
        if graphed.rate < _MIN_SPEEDUP * eager.rate:
            return f"they are no faster ({graphed.rate:,.0f} images/s against {eager.rate:,.0f})"
        return None

    @property
    def graphs(self) -> bool:
        return self.graph_fault is None

    @property
    def trials(self) -> int:
        """The fewest trials at once with nearly the best throughput, so each has more memory."""
        best = max(self.rates.values())
        return min(count for count, rate in self.rates.items() if _MIN_SPEEDUP * rate >= best)

    def slowdown(self, trials: int) -> float:
        """How many times longer a trial takes when `trials` run at once than when it runs alone."""
        measured = max(count for count in self.rates if count <= trials)
        return trials * self.rates[1] / self.rates[measured]


@dataclass(frozen=True)
class CheckFailure:
    """What the measuring process reports when it cannot train."""

    error: str
    build: Build


RESULT: TypeAdapter[Check | CheckFailure] = TypeAdapter(
    Check | CheckFailure, config=ConfigDict(ser_json_inf_nan="constants")
)


def check_gpu(gpu: Gpu, note: Callable[[str], None] | None = None, afresh: bool = False) -> Check:
    """Measure this kind of GPU unless the cache knows it. Raises GpuError if it cannot train."""
    counts = _trial_counts(gpu)
    kind = gpu.name, gpu.driver, version("torch"), version("metenet-sweep"), counts
    file = cache.path(f"devices/{cache.key(kind)}.json")
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):  # other slots wait here, and so do not disturb the timing
        result = None if afresh else _stored(file, gpu)
        if result is None:
            if note is not None:
                note(f"Measuring the {gpu.name}. The result is kept for later runs.")
            result = _measure_gpu(gpu, counts)
            # Cache a failure only if the torch build is the cause. Others may be temporary, or
            # affect only this card.
            if isinstance(result, Check) or mismatch(result.build, gpu):
                file.write_bytes(RESULT.dump_json(result))
    return _require_passed(result, gpu)


def _measure_gpu(gpu: Gpu, counts: list[int]) -> Check | CheckFailure:
    result = measure(counts, gpu_environment(gpu))
    if _ran_out_of_memory(result) and counts != [1]:  # another program may have left room for one
        result = measure([1], gpu_environment(gpu))
    return replace(result, disturbed=gpu.in_use) if isinstance(result, Check) else result


def _ran_out_of_memory(result: Check | CheckFailure) -> bool:
    return isinstance(result, CheckFailure) and says_out_of_memory(result.error)


def gpu_environment(*gpus: Gpu) -> dict[str, str]:
    """The environment for a process that must use these GPUs, and never fall back on the CPU."""
    ids = ",".join(gpu.id for gpu in gpus)
    return DEVICE_ORDER | {"CUDA_VISIBLE_DEVICES": ids, "SWEEP_DEVICE": "cuda"}


def retest(gpu: Gpu) -> None:
    """After a crash or a hang: raises GpuError if the reference model fails there too."""
    if gpu.exclusive:  # the caller may be the one process that the GPU admits
        return
    if not _ran_out_of_memory(result := measure([1], gpu_environment(gpu))):
        _require_passed(result, gpu)


def _require_passed(result: Check | CheckFailure, gpu: Gpu) -> Check:
    if isinstance(result, CheckFailure):
        raise GpuError(mismatch(result.build, gpu) or f"a test run failed ({result.error}).")
    return result


def _trial_counts(gpu: Gpu) -> list[int]:
    limits = [MOST_TRIALS, usable_cores(), usable_memory() // GPU_SLOT_HOST_BYTES]
    limits.append(1 if gpu.exclusive else int((gpu.memory or 2**40) // _GPU_BYTES_PER_TRIAL))
    return list(range(1, max(min(limits), 1) + 1))


def _stored(file: Path, gpu: Gpu) -> Check | CheckFailure | None:
    try:
        result = RESULT.validate_json(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    outdated = isinstance(result, Check) and result.disturbed and not gpu.in_use
    return None if outdated else result


def measure(counts: list[int], environment: Mapping[str, str]) -> Check | CheckFailure:
    """Run the self-check in a subprocess, which may crash or hang, and frees all its memory."""
    settings = os.environ | ALLOCATOR_ENVIRONMENT | {"OMP_NUM_THREADS": "1", **environment}
    settings.pop("SWEEP_CUDA_GRAPHS", None)
    command = [sys.executable, "-P", "-m", "trainables.devices.measuring", *map(str, counts)]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    process = psutil.Popen(command, env=settings, text=True, errors="replace", **pipes)
    try:
        out, err = process.communicate(timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise GpuError(f"a test run hung for {_TIMEOUT_SECONDS} seconds.") from None
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (*process.children(), process):
                each.kill()
    if process.returncode:
        last_line = err.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise GpuError(f"a test run crashed ({last_line}).")
    return RESULT.validate_json(out.splitlines()[-1])
