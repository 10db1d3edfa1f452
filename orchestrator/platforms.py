"""The operating systems that sweep runs on."""

import sys

from trainables.errors import InputError


def refuse_windows() -> None:
    if sys.platform in ("win32", "cygwin"):
        raise InputError(
            "sweep runs on Linux and macOS. On Windows, install and run it inside WSL, which can "
            "use an NVIDIA GPU too: `wsl --install` sets that up."
        )
