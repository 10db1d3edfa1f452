"""Every use of Ray that is not its public API. `tests/test_ray_internals.py` watches each one.

Ray reads some settings when it is imported, so import this module only after they are made.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from subprocess import Popen
from typing import TYPE_CHECKING, Any

import psutil
import ray
from ray._private import ray_constants, services, utils
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient

# Ray's module constants, and the variables that they are read from.
_READ_AT_IMPORT = {
    "ENABLE_RAY_CLUSTER": "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "RAY_ENABLE_UV_RUN_RUNTIME_ENV",
    "DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES",
}
_AGENT_PORTS = (
    "metrics_agent_port",
    "metrics_export_port",
    "dashboard_agent_listen_port",
    "runtime_env_agent_port",
)


@contextmanager
def _replaced(owner: Any, **attributes: Any) -> Iterator[None]:
    """Raises AttributeError if Ray no longer has one of them."""
    with ExitStack() as stack:
        for name, value in attributes.items():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def _do_nothing(*arguments: Any, **options: Any) -> None:
    pass


@contextmanager
def settings_reread() -> Iterator[None]:
    """Heed the environment as it is now, even if the caller's program has already imported Ray."""
    values = {
        constant: ray_constants.env_integer(variable, getattr(ray_constants, constant))
        for constant, variable in _READ_AT_IMPORT.items()
    }
    Config.initialize("")  # the settings of Ray's C++ core, such as RAY_AUTH_MODE
    AuthenticationTokenLoader.instance().reset_cache()
    with _replaced(ray_constants, **values):
        yield


@contextmanager
def without_api_server() -> Iterator[None]:
    """It asks the clouds' metadata addresses who hosts it, and no setting stops that."""
    with _replaced(Node, start_api_server=_do_nothing):
        yield


@contextmanager
def without_monitors() -> Iterator[None]:
    """`ray.init` cannot leave out the autoscaler and the log forwarder, which slow its start."""
    with _replaced(Node, start_monitor=_do_nothing, start_log_monitor=_do_nothing):
        yield


@contextmanager
def with_agent_ports(free_ports: Iterator[int]) -> Iterator[None]:
    """A node aborts unless its Python agents report the ports they chose within a fixed 15 s.

    It does not wait for agents whose ports it was given, but `ray.init` cannot give them.
    """
    ports = dict(zip(_AGENT_PORTS, free_ports, strict=False))
    start_raylet, start_process = Node.start_raylet, services.start_ray_process

    def tell_node(node: Node, *arguments: Any, **options: Any) -> None:
        node._ray_params.update(**ports)
        start_raylet(node, *arguments, **options)

    def tell_raylet(command: list[str], process_type: str, *arguments: Any, **options: Any) -> Any:
        if process_type == "raylet":  # the one port that the node does not pass on to it
            name = "dashboard_agent_listen_port"
            command = [*command, f"--{name}={ports[name]}"]
        return start_process(command, process_type, *arguments, **options)

    with (
        _replaced(Node, start_raylet=tell_node),
        _replaced(services, start_ray_process=tell_raylet),
    ):
        yield


@contextmanager
def with_own_wait_for_servers(wait: Callable[[str, Popen], None]) -> Iterator[None]:
    """Call `wait(name, process)` after each of a node's two servers is launched.

    Ray's own waits for them end after a fixed 30 s. No workers are started ahead of need, because
    `ray.init` would wait for those in C++, where Ctrl-C is not heard.
    """
    start_process = services.start_ray_process

    def start(command: list[str], process_type: str, *arguments: Any, **options: Any) -> Any:
        command = [re.sub(r"^(--num_prestart_python_workers)=\d+", r"\1=0", w) for w in command]
        started = start_process(command, process_type, *arguments, **options)
        if process_type in ("gcs_server", "raylet"):
            wait(process_type, started.process)
        return started

    with _replaced(services, start_ray_process=start):
        yield


@contextmanager
def without_worker_notices() -> Iterator[None]:
    """Ray announces a dead worker on standard output, which is for a command's results."""
    with _replaced(ray._private.worker, print_to_stdstream=_do_nothing):
        yield


@contextmanager
def without_callback_statistics() -> Iterator[None]:
    """To count the kinds of callback, Tune would import MLflow, which takes it two seconds."""
    from ray.air._internal import usage

    with _replaced(usage, tag_callbacks=_do_nothing):
        yield


@contextmanager
def without_tune_variables() -> Iterator[None]:
    """Tune would copy the driver's AWS keys to every worker, among other variables."""
    from ray.tune.execution import class_cache

    with _replaced(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=()):
        yield


@contextmanager
def with_memory_kills_as_deaths() -> Iterator[None]:
    """Tune would end the whole run when Ray kills one worker for its memory."""
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import OutOfMemoryError, RayActorError

    task_failed = RayActorManager._actor_task_failed

    def failed(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, OutOfMemoryError):
            exception = RayActorError(error_msg=str(exception))
        task_failed(manager, tracked_actor_task, exception)

    with _replaced(RayActorManager, _actor_task_failed=failed):
        yield


def scratch_folder(trial: Any) -> Path | None:
    """Where Tune stages this experiment's files on the driver's node, which it never removes."""
    experiment = Path(trial.local_experiment_path).parent
    return experiment if experiment.name == trial.storage.experiment_dir_name else None


def forget_finished_trials(tune_controller: Any) -> None:
    """Tune keeps about 40 kB for each trial, and writes them all out at the end."""
    controller = tune_controller._tune_controller
    controller._trials[:] = [trial for trial in controller._trials if not trial.is_finished()]
    controller._stopped_trials.clear()
    controller._trials_to_cache.clear()


@contextmanager
def in_own_process_groups() -> Iterator[None]:
    """`timeout` signals a whole group, and a driver whose Ray has died hangs for a minute."""
    with _replaced(services, ConsolePopen=partial(services.ConsolePopen, process_group=0)):
        yield


def run_ray_start(options: Sequence[str]) -> None:
    """`ray start` in this process, so that the changes above apply to it.

    It keeps this process's handler of SIGTERM. Ray's own would wait 30 s for trials to end.
    """
    from ray.scripts.scripts import start

    with _replaced(utils, set_sigterm_handler=_do_nothing):
        start(list(options))


def resolve_address(address: str) -> str:
    """The HOST:PORT that `ray.init` would use. It tries a dead one for minutes before it tells."""
    return services.canonicalize_bootstrap_address(address) or address


def job_client(address: str, timeouts: tuple[float, float]) -> "JobSubmissionClient":
    """Ray's client has no timeouts: here, the seconds to connect and to answer."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, *arguments: Any, **options: Any) -> Any:
            return super()._do_request(*arguments, **{"timeout": timeouts, **options})

    return Client(address)


def autoscaler_file(gcs_address: str) -> Path | None:
    """Call it on the head. Ray does not publish the file, but its monitor's command names it.

    None if the monitor has no file. Raises LookupError if there is no monitor.
    """
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        monitor = any("autoscaler" in word and word.endswith("monitor.py") for word in words)
        options = dict(word.partition("=")[::2] for word in words)
        if monitor and options.get("--gcs-address") == gcs_address:
            name = options.get("--autoscaling-config")
            return Path(process.cwd(), Path(name).expanduser()) if name else None
    raise LookupError(f"no monitor runs for {gcs_address}")


def autoscaler_log() -> Path:
    """It exists only on the head."""
    folder = ray._private.worker.global_worker.node.get_logs_dir_path()
    return Path(folder, ray_constants.MONITOR_LOG_FILE_NAME)


def failed_launches_v1(timeout: int) -> list[tuple[str, float, str]]:
    """(node type, time, the cloud's error) from the older autoscaler. Only `ray status` tells."""
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    key = ray_constants.DEBUG_AUTOSCALING_STATUS.encode()
    status = internal_kv_get_gcs_client().internal_kv_get(key, None, timeout)
    report = json.loads(status or "{}").get("autoscaler_report") or {}
    records = report.get("node_availability_summary", {}).get("node_availabilities", {})
    error = "{category}: {description}".format_map
    return [
        (node_type, record["last_checked_timestamp"], error(record["unavailable_node_information"]))
        for node_type, record in records.items()
        if not record["is_available"]
    ]


def failed_launches_v2(timeout: int) -> list[tuple[str, float]]:
    """(node type, time) from the newer autoscaler, whose status lacks the cloud's error."""
    from ray.autoscaler.v2.sdk import get_cluster_status

    status = get_cluster_status(ray.get_runtime_context().gcs_address, timeout)
    return [(each.ray_node_type_name, each.failed_ts_s or 0) for each in status.failed_launches]
