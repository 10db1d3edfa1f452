"""Whether a build of torch fits a GPU and its driver, and how to install one that does."""

import platform
import re
from dataclasses import dataclass

from trainables.devices.nvidia import Gpu

_REMOVE = "pip uninstall -y torch torchvision"


@dataclass(frozen=True)
class Build:
    version: str
    cuda: str | None  # such as "13.0"; None in a build for CPUs
    architectures: list[str]  # such as "sm_90"; torch lists none where the driver is too old


def mismatch(build: Build, gpu: Gpu) -> str | None:
    """Why this build of torch cannot train on this GPU and how to fix that, or None if it can."""
    if build.cuda is None:
        cause = f"torch {build.version} is built without CUDA"
    elif gpu.newest_cuda < int(build.cuda.partition(".")[0]):
        cause = f"driver {gpu.driver} is too old for torch {build.version} with CUDA {build.cuda}"
    elif build.architectures and not any(_runs_on(each, gpu) for each in build.architectures):
        capability = ".".join(map(str, gpu.capability))
        cause = f"torch {build.version} has no kernels for compute capability {capability}"
    else:
        return None
    return f"{cause}. {_remedy(gpu)}"


def _runs_on(architecture: str, gpu: Gpu) -> bool:
    """Machine code (sm) runs within its own generation, and PTX (compute) on all later ones too."""
    built = divmod(int(re.sub(r"\D", "", architecture)), 10)
    same_generation = built[0] == gpu.capability[0]
    return built <= gpu.capability and (same_generation or architecture.startswith("compute"))


def _remedy(gpu: Gpu) -> str:
    if gpu.capability < (5, 0):
        return "No release of torch that sweep supports runs on this GPU."
    if gpu.newest_cuda < 12:
        return "Update the NVIDIA driver to release 580."
    if gpu.newest_cuda >= 13 and gpu.capability >= (7, 5):
        command = "pip install torch torchvision"
    elif gpu.capability >= (7, 0) and platform.machine() == "x86_64":
        command = "pip install torch==2.10.0 torchvision==0.25.0"  # pip's last with CUDA 12
    else:
        cuda = "cu128" if gpu.capability >= (10, 0) else "cu126"
        command = f"pip install uv && uv pip install --torch-backend={cuda} torch torchvision"
    return f"This installs a build that fits: `{_REMOVE} && {command}`."
