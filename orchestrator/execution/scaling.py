"""How many workers to hold.

A Tune trial that waits for a worker is what asks the autoscaler for a node. Unlike a standing
request for resources, it overwrites no one else's, and it ends with the driver even on `kill -9`.
"""


class ScalingPolicy:
    """All workers until some stay idle; then those at work and a spare, doubling with the work."""

    def __init__(self, idle_seconds: float) -> None:
        self.idle_seconds = idle_seconds
        self.ceiling: int | None = None

    def wanted(self, most: int, working: int, longest_idle: float) -> int:
        if longest_idle > self.idle_seconds:
            self.ceiling = working + 1
        elif self.ceiling is not None and working >= self.ceiling:
            self.ceiling = 2 * working
        return max(min(most, self.ceiling or most), 1)
