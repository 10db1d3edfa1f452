"""The NVIDIA GPUs that this process may use, as their driver describes them. No torch is loaded."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pynvml

from trainables.errors import GpuError

# Makes CUDA number the GPUs as the driver, nvidia-smi and Ray do.
DEVICE_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_BUSY_PERCENT = 20  # a desktop alone stays below this


@dataclass(frozen=True)
class Gpu:
    id: str  # as written in CUDA_VISIBLE_DEVICES
    name: str
    driver: str
    newest_cuda: int  # the newest major release of CUDA that the driver runs
    capability: tuple[int, int]
    memory: int | None  # in bytes; None where it shares the host's
    exclusive: bool = False  # it admits one process at a time
    in_use: bool = False  # by some program, at this moment


def gpu_ids() -> list[str]:
    """Those in CUDA_VISIBLE_DEVICES, or else all. A machine without a driver has none."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError_LibraryNotFound:
        return []
    except pynvml.NVMLError as error:
        if isinstance(error, pynvml.NVMLError_DriverNotLoaded) and not _has_card():
            return []  # the driver's library is installed, but there is no card
        raise GpuError(
            f"the NVIDIA driver does not answer ({error}). Restart, or reinstall it."
        ) from None
    numbers = [str(number) for number in range(pynvml.nvmlDeviceGetCount())]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return numbers
    ids = []
    for word in map(str.strip, visible.split(",")):
        if word not in numbers and not word.startswith(("GPU-", "MIG-")):
            break  # as CUDA does, so "-1" hides them all
        ids.append(word)
    return ids


def _has_card() -> bool:
    """Whether the PCI bus has a display or 3D controller from NVIDIA."""
    return any(
        (device / "vendor").read_text().strip() == "0x10de"
        and (device / "class").read_text().startswith("0x03")
        for device in _PCI_DEVICES.glob("*")
    )


def describe_gpu(id: str) -> Gpu:
    """`id` is one of `gpu_ids()`."""
    try:
        device = card = _handle(id)
        if id.startswith("MIG-"):
            card = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device)
        memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, device)
        mode = _optional(pynvml.nvmlDeviceGetComputeMode, device)
        load = _optional(pynvml.nvmlDeviceGetUtilizationRates, device)
        return Gpu(
            id=id,
            name=pynvml.nvmlDeviceGetName(device),
            driver=pynvml.nvmlSystemGetDriverVersion(),
            newest_cuda=pynvml.nvmlSystemGetCudaDriverVersion() // 1000,
            capability=pynvml.nvmlDeviceGetCudaComputeCapability(card),
            memory=None if memory is None else memory.total,
            exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
            in_use=load is not None and load.gpu > _BUSY_PERCENT,
        )
    except pynvml.NVMLError as error:
        raise GpuError(f"the driver cannot reach it ({error}).") from None


def _handle(id: str) -> Any:
    if id.isdigit():
        return pynvml.nvmlDeviceGetHandleByIndex(int(id))
    if id.startswith("GPU-"):  # CUDA takes the start of a UUID too
        for number in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(number)
            if pynvml.nvmlDeviceGetUUID(handle).startswith(id):
                return handle
    return pynvml.nvmlDeviceGetHandleByUUID(id)


def _optional(query: Callable[[Any], Any], device: Any) -> Any:
    """Not every kind of GPU, or of container, answers every query."""
    try:
        return query(device)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
        return None
    except pynvml.NVMLError_InvalidArgument:  # a MIG slice, asked about its whole card
        return None
