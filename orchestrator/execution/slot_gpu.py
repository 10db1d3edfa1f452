"""The GPU that Ray has given a slot, as seen from the slot's worker."""

import os
from dataclasses import dataclass

from trainables.devices.check import Check, check_gpu, retest
from trainables.devices.nvidia import Gpu, describe_gpu, gpu_ids
from trainables.errors import GpuError
from trainables.jobs import Ending, Failure


@dataclass(frozen=True)
class SlotGpu:
    """Empty for a slot on the CPU."""

    gpu: Gpu | None = None
    check: Check | None = None
    problem: str | None = None  # why it cannot train

    def second_look(self, ending: Ending) -> Ending:
        """A crashed kernel is the GPU's fault if the reference model crashes there too."""
        if self.gpu is not None and isinstance(ending, Failure) and ending.kind == "lost":
            try:
                retest(self.gpu)
            except GpuError as error:
                return Failure("bad GPU", str(error), ending.traceback)
        return ending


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
