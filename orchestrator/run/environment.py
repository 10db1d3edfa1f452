"""The versions and hardware that a run records."""

import platform
from importlib.metadata import version

import psutil

_PACKAGES = ("metenet-sweep", "torch", "torchvision", "timm", "scikit-learn", "ray", "optuna")


def describe_environment(slots: str) -> dict[str, str]:
    memory = psutil.virtual_memory().total / 2**30
    return {
        **{package: version(package) for package in _PACKAGES},
        "python": platform.python_version(),
        "platform": platform.platform(),
        "driver": f"{psutil.cpu_count()} {platform.machine()} cores, {memory:.0f} GiB",
        "slots": slots,
    }
