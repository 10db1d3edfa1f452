"""Starting a private Ray instance, or joining a cluster."""

import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from orchestrator.execution.contract import Dispatcher
from orchestrator.execution.slots import Layout, Node, Request, lay_out, this_machine
from trainables import cache

# Read when Ray is imported, or by Tune as it runs.
DRIVER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would build an environment per worker
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the ledger is the record
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}
WORKER_ENVIRONMENT = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # Otherwise glibc hands each large tensor back to the kernel, and faults it in again next step.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
}
_OBJECT_STORE_BYTES = 2**31
_TOKEN = secrets.token_hex(32)  # one for the process, since Ray keeps the first that it reads


@dataclass(frozen=True)
class Cluster:
    layout: Layout
    machine: Node
    storage: Path  # for Tune's own files

    def nodes(self) -> list[Node]:
        return [self.machine]


@contextmanager
def open_cluster(request: Request, demand: int) -> Iterator[Cluster]:
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, keeps Ray on loopback
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "SWEEP_CACHE": str(cache.root()),
    }
    if request.gpus == 0:
        private["SWEEP_DEVICE"] = "cpu"
    with ExitStack() as stack:
        stack.enter_context(
            mock.patch.dict(os.environ, DRIVER_ENVIRONMENT | WORKER_ENVIRONMENT | private)
        )
        import ray

        machine = this_machine(request)
        layout = lay_out([machine], request, demand)
        # The API server asks cloud metadata addresses who hosts it, and no setting stops that.
        # A private instance needs neither it nor the two monitors, and starts sooner without.
        helpers = dict.fromkeys(
            ("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT
        )
        with (
            mock.patch.multiple("ray._private.node.Node", **helpers),  # type: ignore[call-overload]
            mock.patch("ray._private.utils.set_sigterm_handler"),
        ):
            context = ray.init(
                address="local",
                num_cpus=layout.count([machine]) * layout.threads,
                num_gpus=machine.gpus,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
            )
        session = Path(context.address_info["session_dir"])
        stack.callback(shutil.rmtree, session, ignore_errors=True)
        stack.callback(ray.shutdown)
        yield Cluster(layout, machine, session / "tune")


def run_slots(dispatcher: Dispatcher, cluster: Cluster) -> None:
    """Work until the dispatcher is done, or raises."""
    from orchestrator.execution.tuning import run_tune  # only now that Ray's settings are made

    run_tune(dispatcher, cluster)
