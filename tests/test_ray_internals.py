"""What `ray_internals.py` relies on in Ray, and that no other file relies on such things.

A failure after an upgrade of Ray names the function to look at. `test_ray_startup.py` and
`tests/cluster/` run the same functions on real processes.
"""

import ast
import dataclasses
import inspect
import itertools
import os
import re
import socket
from pathlib import Path

import pytest
import ray
from ray._private import ray_constants, services
from ray._private.authentication.authentication_utils import is_token_auth_enabled
from ray._private.node import Node
from ray._private.parameter import RayParams

from orchestrator.execution import ray_internals
from orchestrator.execution.startup import node_environment
from trainables.environment import environment

ROOT = Path(__file__).parent.parent
RAY = Path(ray.__file__).parent
RAYLET = RAY / "core/src/ray/raylet/raylet"
PUBLIC_MODULES = {
    "ray",
    "ray.actor",
    "ray.exceptions",
    "ray.job_submission",
    "ray.tune",
    "ray.tune.experiment",
    "ray.tune.progress_reporter",
    "ray.tune.schedulers",
    "ray.tune.search",
    "ray.util",
    "ray.util.placement_group",
    "ray.util.scheduling_strategies",
}


@pytest.fixture(autouse=True)
def _rays_core_forgets_each_tests_settings():
    yield
    with ray_internals.settings_reread():
        pass


def source(name):
    return (RAY / name).read_text(encoding="utf-8")


def lacking(text, *parts):
    return [part for part in parts if part not in text]


def test_settings_reread():
    wanted = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "100000000",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    before = ray_constants.DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES
    with environment(wanted), ray_internals.settings_reread():
        assert not ray_constants.ENABLE_RAY_CLUSTER
        assert ray.util.get_node_ip_address() == "127.0.0.1"
        assert ray._private.utils.resolve_object_store_memory(2**40) == 100_000_000
        assert not ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    assert before == ray_constants.DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES
    assert "if ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV" in source("_private/worker.py")
    assert not lacking(source("_private/ray_constants.py"), *wanted)


def test_settings_reread_reach_rays_core():
    for mode in ("disabled", "token"):
        with environment({"RAY_AUTH_MODE": mode}), ray_internals.settings_reread():
            assert is_token_auth_enabled() == (mode == "token")


def test_rays_core_knows_each_setting_of_a_node():
    raylet = RAYLET.read_bytes()
    names = [name for name in node_environment() if not name.isupper()]
    assert [name for name in names if name.encode() not in raylet] == []


def test_without_api_server():
    """Only the API server's module for usage statistics may lead to the metadata requests."""
    asking = re.compile(r"\b(get_cloud_from_metadata_requests|get_cluster_config_to_report)\(")
    folders = ("_common", "_private", "autoscaler", "dashboard", "scripts", "tune", "util")
    files = {file for folder in folders for file in (RAY / folder).rglob("*.py")}
    files.remove(RAY / "autoscaler/_private/_azure/node_provider.py")  # only for clusters on Azure
    callers = {file.name for file in files if asking.search(file.read_text(encoding="utf-8"))}
    assert callers == {"usage_lib.py", "usage_stats_head.py"}
    assert source("_private/node.py").count("services.start_api_server(") == 1
    assert "services.start_api_server(" in inspect.getsource(Node.start_api_server)
    with ray_internals.without_api_server():
        Node.start_api_server(None)


def test_without_monitors():
    assert not lacking(inspect.getsource(Node), "self.start_monitor(", "self.start_log_monitor(")
    with ray_internals.without_monitors():
        Node.start_monitor(None)
        Node.start_log_monitor(None)


def test_without_callback_statistics():
    from ray.tune.tune import air_usage

    assert "air_usage.tag_callbacks(callbacks)" in source("tune/tune.py")
    with ray_internals.without_callback_statistics():
        assert air_usage.tag_callbacks([object()]) is None


def test_with_agent_ports(monkeypatch):
    passed_on = re.findall(r"self\._ray_params\.(\w+_port)\b", inspect.getsource(Node.start_raylet))
    of_agents = {name for name in passed_on if re.search("agent|metrics", name)}
    node = Node.__new__(Node)
    node._ray_params = RayParams()
    monkeypatch.setattr(Node, "start_raylet", lambda node: None)
    with ray_internals.with_agent_ports(itertools.repeat(20_000)):
        node.start_raylet()
    assert {getattr(node._ray_params, name) for name in of_agents} == {20_000}
    assert b"dashboard_agent_listen_port" in RAYLET.read_bytes()


def test_with_own_wait_for_servers():
    for start in (services.start_gcs_server, services.start_raylet):
        assert "= start_ray_process(" in inspect.getsource(start)
    assert "--num_prestart_python_workers=" in inspect.getsource(services.start_raylet)
    ended = {}
    command = ["sh", "-c", 'exit "${0#*=}"', "--num_prestart_python_workers=7"]
    with ray_internals.with_own_wait_for_servers(lambda name, it: ended.update({name: it.wait()})):
        for kind in (ray_constants.PROCESS_TYPE_GCS_SERVER, ray_constants.PROCESS_TYPE_RAYLET):
            services.start_ray_process(command, kind, fate_share=False)
    assert ended == {"gcs_server": 0, "raylet": 0}


def test_without_worker_notices():
    assert "print_to_stdstream(" in inspect.getsource(ray._private.worker.listen_error_messages)
    with ray_internals.without_worker_notices():
        ray._private.worker.print_to_stdstream(None, None)


def test_without_tune_variables(monkeypatch):
    from ray.tune.execution import class_cache

    monkeypatch.setattr(ray, "remote", lambda runtime_env: lambda worker: runtime_env["env_vars"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    assert "AWS_SECRET_ACCESS_KEY" in class_cache._ActorClassCache().get(object)
    with ray_internals.without_tune_variables():
        assert class_cache._ActorClassCache().get(object) == {}


def test_with_memory_kills_as_deaths(monkeypatch):
    from ray.air.execution._internal.actor_manager import RayActorManager as Manager

    assert "tracked_actor_task" in inspect.signature(Manager._actor_task_failed).parameters
    seen = []
    monkeypatch.setattr(Manager, "_actor_task_failed", lambda *details: seen.append(details[-1]))
    with ray_internals.with_memory_kills_as_deaths():
        Manager._actor_task_failed(None, None, ray.exceptions.OutOfMemoryError("killed"))
    assert isinstance(seen[0], ray.exceptions.RayActorError)


def test_in_own_process_groups():
    with ray_internals.in_own_process_groups():
        started = services.start_ray_process(["sleep", "9"], "raylet", fate_share=False).process
    with started:
        assert os.getpgid(started.pid) == started.pid
        started.kill()


def test_forget_finished_trials():
    from ray.tune.execution import tune_controller

    made = inspect.getsource(tune_controller.TuneController.__init__)
    assert not lacking(made, "self._trials:", "self._stopped_trials:", "self._trials_to_cache:")
    assert "self._tune_controller =" in inspect.getsource(tune_controller.TrialRunnerWrapper)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from importing Ray's commands
def test_run_ray_start(capsys):
    with pytest.raises(SystemExit, match="0"):
        ray_internals.run_ray_start(["--help"])
    assert "--block" in capsys.readouterr().out
    setting = source("_private/node.py") + source("scripts/scripts.py")
    assert "ray._private.utils.set_sigterm_handler(" in setting
    assert "signal.signal(" not in setting


def test_resolve_address():
    with environment({"RAY_ADDRESS": "head.invalid:6379"}):
        assert ray_internals.resolve_address("auto") == "head.invalid:6379"


def test_job_client_gives_up_on_a_silent_server():
    with (
        environment({"RAY_AUTH_MODE": "disabled"}),
        ray_internals.settings_reread(),
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(OSError, match="timed out"),
    ):
        ray_internals.job_client(f"http://127.0.0.1:{silent.getsockname()[1]}", (60, 0.01))


def test_autoscaler_file():
    command = inspect.getsource(services.start_monitor)
    assert not lacking(command, "monitor.py", "--gcs-address=", "--autoscaling-config=")
    with pytest.raises(LookupError):
        ray_internals.autoscaler_file("127.0.0.1:0")


def test_autoscaler_log():
    assert callable(Node.get_logs_dir_path)
    assert hasattr(ray._private.worker.global_worker, "node")
    assert ray_constants.MONITOR_LOG_FILE_NAME == "monitor.log"


def test_failed_launches_v1():
    from ray.autoscaler._private import node_provider_availability_tracker as tracker
    from ray.experimental.internal_kv import internal_kv_get_gcs_client  # noqa: F401

    keys = ("autoscaler_report", "DEBUG_AUTOSCALING_STATUS")
    assert not lacking(source("autoscaler/_private/monitor.py"), *keys)
    assert "node_availability_summary:" in source("autoscaler/_private/autoscaler.py")
    records = tracker.NodeProviderAvailabilityTracker(timer=lambda: 1)
    records.update_node_availability("gpu", 1, tracker.NodeLaunchException("Full", "None.", None))
    record = dataclasses.asdict(records.summary())["node_availabilities"]["gpu"]
    assert (record["is_available"], record["last_checked_timestamp"]) == (False, 1)
    assert record["unavailable_node_information"] == {"category": "Full", "description": "None."}


def test_failed_launches_v2():
    from ray.autoscaler.v2 import schema, sdk

    inspect.signature(sdk.get_cluster_status).bind("address", 2)
    assert "failed_launches" in schema.ClusterStatus.__annotations__
    assert not lacking(schema.LaunchRequest.__annotations__, "ray_node_type_name", "failed_ts_s")


def private_uses(code):
    """Imports of Ray's private modules, and private names that the file does not define itself."""
    nodes = list(ast.walk(ast.parse(code)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    own |= {n.attr for n in nodes if isinstance(n, ast.Attribute) and is_set_on_self(n)}
    used, defined = set(), set()
    for node in nodes:
        match node:
            case ast.Import(names=names):
                yield from (each.name for each in names if is_private_module(each.name))
            case ast.ImportFrom(module=str(module), names=names):
                if is_private_module(module):
                    yield module
                elif module in PUBLIC_MODULES:
                    yield from (each.name for each in names if is_private(each.name))
            case ast.Constant(value=str(text)) if re.match(r"ray(\.\w+)*\._", text):
                yield text
            case ast.keyword(arg=str(name)) if is_private(name):
                yield name
            case ast.Attribute(attr=name) if is_private(name):
                used.add(name)
            case ast.ClassDef(body=body):
                defined |= {each.name for each in body if isinstance(each, ast.FunctionDef)}
    yield from used - own
    yield from filter(is_private, defined - used)  # nothing here calls it, so it overrides Ray's


def is_set_on_self(node):
    return isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_private_module(name):
    return name.partition(".")[0] in ("ray", "unittest") and name not in PUBLIC_MODULES


@pytest.mark.parametrize(
    "code",
    [
        "from ray._private import services",
        "import ray.autoscaler.v2.sdk",
        "from ray import _raylet",
        "from unittest import mock",
        "patch('ray.tune.tune._create_default_callbacks')",
        "ray.init(_temp_dir='.')",
        "controller._trials.clear()",
        "class Worker(Trainable):\n def _setup_logdir(self): pass",
    ],
)
def test_each_way_to_a_private_name_is_noticed(code):
    assert list(private_uses(code))


def test_no_other_file_uses_a_private_name_of_rays():
    """import-linter keeps Ray inside this one package."""
    exempt = {"ray_internals.py"}
    files = [f for f in (ROOT / "orchestrator/execution").rglob("*.py") if f.name not in exempt]
    found = {file.name: sorted(private_uses(file.read_text(encoding="utf-8"))) for file in files}
    assert {name: uses for name, uses in found.items() if uses} == {}
