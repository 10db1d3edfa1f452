"""The GPU that Ray has given a slot, as seen from the slot's worker."""

import os
from dataclasses import dataclass

from trainables.devices.check import Check, check_gpu, retest
from trainables.devices.nvidia import Gpu, describe_gpu, gpu_ids
from trainables.errors import GpuError
from trainables.jobs import Failure


@dataclass(frozen=True)
class SlotGpu:
    """Empty for a slot on the CPU."""

    gpu: Gpu | None = None
    check: Check | None = None
    problem: str | None = None  # why it cannot train

    def fault(self) -> Failure | None:
        """After a crash or a hang, which is the GPU's fault if the reference model fails too."""
        try:
            if self.gpu is not None:
                retest(self.gpu)
        except GpuError as error:
            return Failure("bad GPU", str(error))
        return None


def claim_gpu() -> SlotGpu:
    """Check the slot's GPU, and keep this process from falling back on the CPU."""
    if os.environ.get("SWEEP_DEVICE") == "cpu":  # as its node's owner has asked
        return SlotGpu()
    os.environ["SWEEP_DEVICE"] = "cuda"
    try:
        if not (ids := gpu_ids()):
            raise GpuError("Ray counts a GPU there, but no NVIDIA driver lists it.")
        gpu = describe_gpu(ids[0])
        return SlotGpu(gpu, check_gpu(gpu))
    except (GpuError, OSError) as error:
        return SlotGpu(problem=str(error))
