"""Spreading jobs over GPUs: the rule, and then real Ray with GPUs that are only counted."""

import json
from collections import Counter
from contextlib import contextmanager

import pytest

from orchestrator.execution.placement import Placement
from orchestrator.execution.slots import Node, Resources, lay_out
from tests.cluster.hosts import CHECKOUT, HOME, Network, require, until
from tests.studies import write_study

# Each trial notes its GPU, and then waits for the file `go`. GPUs in the file `busy` refuse it.
_MODEL = """
import os, time, traceback
from pathlib import Path
import torch

class Net(torch.nn.Linear):
    def forward(self, images):
        gpu, home = os.environ.get("CUDA_VISIBLE_DEVICES", ""), Path.home()
        if self.training and gpu in (home / "busy").read_text().split():
            raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
        if self.training and not any(each.name == "pace" for each in traceback.extract_stack()):
            (home / "seen" / f"{gpu}-{os.getpid()}").touch()
            while not (home / "go").exists():
                time.sleep(0.2)
        return super().forward(images.flatten(1))

def build(channels, classes, size):
    return Net(channels * size[0] * size[1], classes)
"""


def test_ten_slots_take_all_of_eight_gpus():
    node = Node(12, 8)
    layout = lay_out([node], Resources(slots=10), 40)
    assert layout.describe([node]) == "10 slot(s), up to 2 to a GPU on 8 GPUs"
    assert layout.workers(10, [node]) == layout.on(node) == 16
    assert 16 * layout.resources["cpu"] <= node.cores


def test_no_more_gpus_are_taken_than_asked_for_or_up():
    node = Node(32, 8)
    assert lay_out([node], Resources(gpus=2), 40).workers(8, [node]) == 8
    assert lay_out([node, node], Resources(), 400).workers(32, [node]) == 32


def test_the_emptiest_gpu_with_a_free_slot_goes_first():
    placement, jobs = Placement(), Counter(a=2, b=1, c=0)
    placement.has_room("c", 90)  # and not since
    for gpu in "ab":
        placement.has_room(gpu, 100)
    assert [placement.admits(gpu, jobs, 3, 100.5) for gpu in "ab"] == [False, True]
    placement.retired["b"] = "busy"
    assert [placement.admits(gpu, jobs, 2, 100.5) for gpu in "ab"] == [True, False]


def test_a_gpu_whose_workers_are_starting_is_waited_for_but_not_for_ever():
    placement = Placement()
    placement.has_room("a", 100)
    assert placement.admits("a", Counter(), 2, 100)
    assert not placement.admits("a", Counter(a=1), 2, 105)
    assert placement.admits("a", Counter(a=1), 2, 111)


@contextmanager
def ray_node(folder, cores, gpus, **environment):
    require()
    with Network(folder) as network:
        head = network.add("head")
        (head.home / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
        (head.home / "net.py").write_text(_MODEL)
        write_study("tiny", head.home, model={"name": "net.py:build"})
        (head.home / "seen").mkdir()
        (head.home / "busy").touch()
        (head.home / "site").mkdir()
        if "SWEEP_TEST_CARDS" in environment:
            hook = "from tests.fake_driver import *; install_with_a_passed_check()"
            (head.home / "site" / "sitecustomize.py").write_text(hook)
        head.run("ray", "get-auth-token", "--generate")
        head.start(
            *("ray", "start", "--head", f"--num-cpus={cores}", f"--num-gpus={gpus}"),
            *("--include-dashboard=false", "--object-store-memory=200000000"),
            "--disable-usage-stats",
            PYTHONPATH=f"{HOME}/site:{CHECKOUT}",
            **environment,
        ).wait()
        yield head


def trials_by_gpu(head, run, count):
    """Once so many wait. Then they all go on."""
    seen = head.home / "seen"
    until(lambda: len(list(seen.iterdir())) >= count, f"{count} trials run", run)
    gpus = Counter(file.name.partition("-")[0] for file in seen.iterdir())
    (head.home / "go").touch()
    run.wait()
    for file in (*seen.iterdir(), head.home / "go"):
        file.unlink()
    return sorted(gpus.values(), reverse=True)


RUN = ("sweep", "run", "tiny.yaml", "--address=auto")


@pytest.mark.slow
def test_trials_spread_over_all_gpus(tmp_path):
    with ray_node(tmp_path, cores=8, gpus=4, SWEEP_DEVICE="cpu") as head:
        run = head.start(*RUN, "--slots=5", "--candidates=8")
        assert trials_by_gpu(head, run, 5) == [2, 1, 1, 1]
        assert "Device: CPU" in run.output
        run = head.start(*RUN, "--name=folds", "--set=train.lr=0.01", "--folds=5")
        assert trials_by_gpu(head, run, 5) == [2, 1, 1, 1]


@pytest.mark.slow
def test_one_core_feeds_three_gpus_and_a_busy_one_fails_no_candidate(tmp_path):
    with ray_node(tmp_path, cores=1, gpus=3, SWEEP_DEVICE="cpu") as head:
        assert trials_by_gpu(head, head.start(*RUN, "--name=all"), 3) == [1, 1, 1]

        (head.home / "go").touch()
        (head.home / "busy").write_text("0 1 2")
        stopped = head.run(*RUN, status=1).stderr
        assert "no GPU is left that can train" in stopped and "--gpus 0" in stopped

        (head.home / "busy").write_text("0")
        done = head.run(*RUN, "--json")
        assert "No longer using GPU 0 of head: CUDA error: CUDA-capable" in done.stderr
        (sweep,) = json.loads(done.stdout)["sweeps"]
        assert {each["state"] for each in sweep["candidates"]} == {"pruned", "complete"}


@pytest.mark.slow
def test_a_node_whose_gpus_torch_cannot_use_trains_nothing(tmp_path):
    with ray_node(tmp_path, cores=4, gpus=1, SWEEP_TEST_CARDS="[{}]") as head:
        said = head.run(*RUN, status=1).stderr
        assert "As measured on its GPUs, training on 2 slot(s), 2 to a GPU." in said
        assert "GPU 0 of head: CUDA cannot start on it" in said
        assert "Device: CPU" not in said and not list((head.home / "seen").iterdir())
