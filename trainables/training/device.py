"""Which device trains, and in what precision."""

import functools
import os
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Device:
    where: torch.device
    precision: torch.dtype
    name: str

    @property
    def cuda(self) -> bool:
        return self.where.type == "cuda"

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
    if os.environ.get("SWEEP_DEVICE") != "cpu":
        if torch.cuda.is_available():
            return Device(torch.device("cuda"), _cuda_precision(), torch.cuda.get_device_name())
        if torch.backends.mps.is_available():
            return Device(torch.device("mps"), torch.float32, "Apple MPS")
    precision = torch.bfloat16 if _cpu_has_bf16() else torch.float32
    return Device(torch.device("cpu"), precision, "CPU")


def _cuda_precision() -> torch.dtype:
    """bf16 from Ampere on, and fp16 on the tensor cores before it."""
    major, _ = torch.cuda.get_device_capability()
    return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32


def _cpu_has_bf16() -> bool:
    """In hardware: emulated bf16 is slower than fp32."""
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return bool(torch.cpu._is_avx512_bf16_supported())  # type: ignore[attr-defined,unused-ignore]
