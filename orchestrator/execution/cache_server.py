"""Copying the driver's cache entries to the nodes that lack them, through Ray's object store."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trainables import cache
from trainables.data.dataset import pixels_entry

CHUNK_BYTES = 2**24
_AHEAD = 3  # chunks on their way to one node, which bounds its share of the object store
_CHUNK_SECONDS = 600  # after which the copy counts as stuck
_HEARTBEAT_SECONDS = 1.0


class _CacheServer:
    """Reads the driver's cache, on the driver's node."""

    def __init__(self, root: Path) -> None:
        os.environ["SWEEP_CACHE"] = str(root)  # the actor has this process to itself

    def sizes(self, entry: str) -> dict[str, int]:
        folder = cache.path(entry)
        if not folder.is_dir():
            raise FileNotFoundError(f"{folder} has been removed from the driver's cache")
        files = filter(Path.is_file, folder.rglob("*"))
        return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}

    def read(self, entry: str, name: str, start: int) -> bytes:
        with (cache.path(entry) / name).open("rb") as stream:
            stream.seek(start)
            return stream.read(CHUNK_BYTES)


def open_cache_server() -> ActorHandle:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=3)(_CacheServer)
    return actor.options(max_concurrency=4, scheduling_strategy=here).remote(cache.root())


def fetch(cache_server: ActorHandle, entries: Iterable[str], heartbeat: Callable[[], None]) -> None:
    """Return when this node has the entries. One slot copies each, and its neighbours wait."""
    missing = [entry for entry in sorted(entries) if not _is_here(entry)]
    if not missing:
        return
    # In a thread, because a slot that waits for the cache's lock must send heartbeats too.
    done: Future[None] = Future()
    threading.Thread(target=_ensure, args=(cache_server, missing, done), daemon=True).start()
    while not wait([done], _HEARTBEAT_SECONDS).done:
        heartbeat()
    done.result()


def _is_here(entry: str) -> bool:
    return cache.path(entry).exists() and cache.path(pixels_entry(entry)).exists()


def _ensure(cache_server: ActorHandle, entries: list[str], done: Future[None]) -> None:
    try:
        for entry in entries:
            cache.ensure(entry, partial(_copy, cache_server, entry))
            pixels = pixels_entry(entry)
            cache.ensure(pixels, partial(_copy, cache_server, pixels))
        done.set_result(None)
    except Exception as error:
        done.set_exception(error)


def _copy(cache_server: ActorHandle, entry: str, folder: Path) -> None:
    for name, size in _get(cache_server.sizes.remote(entry)).items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        coming: deque[ray.ObjectRef] = deque()
        with file.open("wb") as stream:
            for start in range(0, size, CHUNK_BYTES):
                coming.append(cache_server.read.remote(entry, name, start))
                if len(coming) == _AHEAD:
                    stream.write(_get(coming.popleft()))
            while coming:
                stream.write(_get(coming.popleft()))


def _get(reference: ray.ObjectRef) -> Any:
    return ray.get(reference, timeout=_CHUNK_SECONDS)
