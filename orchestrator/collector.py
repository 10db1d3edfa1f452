"""Keeping Python's cycle collector away from the million objects that the libraries import."""

import atexit
import gc
import importlib


def collect_rarely() -> None:
    """Collect less often, and not at exit, which saves a second. Only for sweep's own processes."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def import_and_freeze(*modules: str) -> None:
    """Import modules and exempt all objects so far from collection.

    For slots, where later garbage may hold tensors and so must be collected as usual.
    """
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
