"""Which device trains, and in what precision."""

import functools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from trainables.devices.host import usable_memory


@dataclass(frozen=True)
class Device:
    where: torch.device
    precision: torch.dtype
    name: str

    @property
    def cuda(self) -> bool:
        return self.where.type == "cuda"

    @property
    def memory(self) -> int:
        """In bytes. Apple's GPU shares the host's."""
        return torch.cuda.get_device_properties().total_memory if self.cuda else usable_memory()

    @contextmanager
    def own_stream(self) -> Iterator[torch.cuda.Stream | None]:
        """Run the block on this process's one non-default CUDA stream.

        The default stream cannot be captured in a graph, and cuBLAS keeps a workspace for every
        stream that it has seen, so one is reused.
        """
        if not self.cuda:
            yield None
            return
        outer, stream = torch.cuda.current_stream(), _stream()
        stream.wait_stream(outer)
        with torch.cuda.stream(stream):
            yield stream
        outer.wait_stream(stream)

    def synchronize(self) -> None:
        """Wait for all the work that has been launched."""
        torch.get_device_module(self.where).synchronize()

    def clock(self) -> float:
        """Seconds for timing work here. On a CPU they stop while another process has the core."""
        if self.where.type == "cpu":
            return time.thread_time()
        self.synchronize()
        return time.perf_counter()

    def autocast(self) -> torch.autocast:
        reduced = self.precision != torch.float32
        # A CUDA graph must not capture casts that were cached before it.
        return torch.autocast(
            self.where.type, self.precision if reduced else None, reduced, cache_enabled=False
        )

    def describe(self) -> str:
        return f"{self.name}, {str(self.precision).removeprefix('torch.')}"


@functools.cache
def pick_device() -> Device:
    """A slot that was given a GPU has SWEEP_DEVICE=cuda, and so fails if it cannot use it."""
    wanted = os.environ.get("SWEEP_DEVICE")
    if wanted == "cuda" or (wanted != "cpu" and torch.cuda.is_available()):
        try:
            torch.ones(1, device="cuda").item()  # a GPU that is listed may still run no kernel
            return Device(torch.device("cuda"), _cuda_precision(), torch.cuda.get_device_name())
        except RuntimeError:
            if wanted == "cuda":
                raise
    if wanted != "cpu" and torch.backends.mps.is_available():
        return Device(torch.device("mps"), torch.float32, "Apple MPS")
    precision = torch.bfloat16 if _cpu_has_bf16() else torch.float32
    return Device(torch.device("cpu"), precision, "CPU")


@functools.cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _cuda_precision() -> torch.dtype:
    """bf16 from Ampere on, and fp16 on the tensor cores before it."""
    major, _ = torch.cuda.get_device_capability()
    return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32


def _cpu_has_bf16() -> bool:
    """Whether the CPU has bf16 instructions. Emulated bf16 is slower than fp32."""
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return bool(torch.cpu._is_avx512_bf16_supported())  # type: ignore[attr-defined,unused-ignore]
