"""Which of the free slots gets the next job: one on the emptiest GPU that works."""

from collections import Counter

_HANDOVER_SECONDS = 1.0  # a free slot asks for work many times within this
_START_SECONDS = 10.0  # the longest gap between one GPU's first worker and the next GPU's


class Placement:
    """Free slots ask for work in turn, so a slot gives way by being refused."""

    def __init__(self) -> None:
        self.retired: dict[str, str] = {}  # GPU -> what is wrong with it
        self._last_free: dict[str, float] = {}
        self._last_new = 0.0

    def has_room(self, gpu: str, now: float) -> None:
        """One of its slots is free, or is about to be."""
        if gpu not in self._last_free:
            self._last_new = now
        self._last_free[gpu] = now

    def admits(self, gpu: str, jobs: Counter[str], expected: int, now: float) -> bool:
        """`jobs` counts those running on each GPU, and `expected` the GPUs that have workers."""
        if gpu in self.retired:
            return False
        usable = {each: at for each, at in self._last_free.items() if each not in self.retired}
        starting = len(usable) < expected and now - self._last_new < _START_SECONDS
        others = [jobs[each] for each, at in usable.items() if now - at < _HANDOVER_SECONDS]
        return jobs[gpu] <= (0 if starting else min(others, default=jobs[gpu]))
