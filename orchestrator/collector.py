"""Keeping Python's cycle collector away from the million objects that the libraries import."""

import atexit
import gc
import importlib


def collect_rarely() -> None:
    """For a process of our own. Scanning them again and again, and at exit, takes a second."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def import_for_good(*modules: str) -> None:
    """For a slot, whose later garbage may hold tensors and so must be collected as usual."""
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
