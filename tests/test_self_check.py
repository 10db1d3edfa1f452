"""What the product makes of a machine's GPUs, on a made-up driver and scripted measurements."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pynvml
import pytest
import torch

from orchestrator.execution import machine
from orchestrator.execution.slots import Resources
from orchestrator.run import diagnosis
from tests import fake_driver
from tests.fake_driver import GOOD
from tests.studies import write_study
from trainables.devices import check
from trainables.devices.builds import Build
from trainables.devices.check import CheckFailure, Run
from trainables.devices.host import usable_memory
from trainables.errors import InputError

CUDA_13 = Build("2.14.1", "13.0", ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"])
V100 = {"name": "Tesla V100", "capability": (7, 0), "gib": 16}
GIB = 2**30


@pytest.fixture
def computer(monkeypatch, tmp_path):
    """Makes this machine one with such GPUs. `results` are the self-check's, by GPU."""
    monkeypatch.setenv("SWEEP_CACHE", str(tmp_path / "cache"))
    for name in ("CUDA_VISIBLE_DEVICES", "SWEEP_DEVICE"):
        monkeypatch.delenv(name, raising=False)

    def make(cards, results=(), cores=64, gib=256, **driver):
        fake_driver.install(monkeypatch.setattr, cards, **driver)
        seen = SimpleNamespace(measured=[], said=[])

        def measure(counts, environment):
            seen.measured.append(id := environment["CUDA_VISIBLE_DEVICES"])
            rates = {count: GOOD.rates[count] for count in counts}
            return dict(results).get(id, replace(GOOD, rates=rates))

        monkeypatch.setattr(check, "measure", measure)
        for module in (check, diagnosis, machine):
            monkeypatch.setattr(module, "usable_cores", lambda: cores)
            monkeypatch.setattr(module, "usable_memory", lambda: gib * GIB)
        seen.plan = lambda **asked: machine.this_machine(Resources(**asked), 40, seen.said.append)
        return seen

    return make


def slots(planned):
    return planned.layout.describe([planned.node])


@pytest.mark.parametrize(
    ("graphed", "fault"),
    [
        (Run([2.001, 1.499], 120_000), None),
        (Run([2.0, 1.6], 120_000), "a loss of 1.6000 where eager steps gave 1.5000"),
        (Run([2.0, float("nan")], 120_000), "a loss of nan"),
        (Run([2.0, 1.5], 41_000), "no faster (41,000 images/s against 40,000)"),
        (Run([2.0, 1.5], 120_000, "it broke"), "the capture failed (it broke)"),
    ],
)
def test_graphs_are_on_only_if_they_agree_and_are_faster(graphed, fault):
    result = replace(GOOD, graphed=graphed)
    assert result.graphs == (fault is None)
    assert fault is None or fault in result.graph_fault


@pytest.mark.parametrize(
    ("rates", "trials"),
    [({1: 100, 2: 90, 3: 80}, 1), ({1: 100, 2: 150, 3: 152}, 2), ({1: 1, 2: 2, 3: 3, 4: 4}, 4)],
)
def test_the_fewest_trials_that_fill_the_gpu_share_it(rates, trials):
    assert replace(GOOD, rates=rates).trials == trials


def test_the_forecast_knows_how_much_neighbours_slow_a_trial():
    halved = replace(GOOD, rates={1: 100, 2: 125})
    assert [halved.slowdown(trials) for trials in (1, 2, 4)] == [1, 1.6, 3.2]


def test_a_kind_of_gpu_is_measured_once_for_each_driver_and_torch(computer, monkeypatch):
    here = computer([{}] * 8)
    assert slots(here.plan()) == slots(here.plan()) == "16 slot(s), 2 to a GPU on 8 GPUs"
    assert here.measured == ["0"]
    assert here.said == ["Measuring the NVIDIA H100. The result is kept for later runs."]
    here = computer([{}] * 8, driver="590.1")
    here.plan()
    monkeypatch.setattr(check, "version", lambda package: "9.9")
    here.plan()
    assert here.measured == ["0", "0"]


def test_idle_gpus_come_first_and_a_disturbed_measurement_is_taken_again(computer):
    here = computer([{"load": 99}])
    here.plan(), here.plan()
    assert here.measured == ["0"]
    here = computer([{"load": 99}, {}])
    assert here.plan(gpus=1).environment["CUDA_VISIBLE_DEVICES"] == "1,0"
    here.plan()
    assert here.measured == ["1"]


def test_a_loss_that_is_not_finite_is_remembered_too(computer):
    here = computer([{}], {"0": replace(GOOD, graphed=Run([2.0, float("nan")], 1))})
    checks = [next(iter(here.plan().gpus.values())) for _ in range(2)]
    assert here.measured == ["0"] and not any(each.graphs for each in checks)


@pytest.mark.parametrize(
    ("card", "driver", "build", "says"),
    [
        ({}, {"driver": "550.54", "cuda": 12040}, CUDA_13, "550.54 is too old.*torch==2.10.0"),
        (V100, {}, CUDA_13, "no kernels for compute capability 7.0.*torch==2.10.0"),
        ({"capability": (6, 1)}, {}, CUDA_13, "--torch-backend=cu126 torch torchvision`"),
        ({}, {"driver": "470.1", "cuda": 11040}, CUDA_13, "Update the NVIDIA driver"),
        ({}, {}, Build("2.14.1+cpu", None, []), "without CUDA.*pip install torch torchvision`"),
    ],
)
def test_a_torch_that_does_not_fit_stops_the_run_and_names_one_that_does(
    computer, monkeypatch, card, driver, build, says
):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    here = computer([card] * 8, {"0": CheckFailure("no", build)}, **driver)
    with pytest.raises(InputError, match=f"(?s)GPU 0, 1, 2, 3, 4, 5, 6, 7: .*{says}.*--gpus 0"):
        here.plan()
    assert here.measured == ["0"]
    assert here.plan(gpus=0).environment == {"SWEEP_DEVICE": "cpu"}


def test_gpus_that_cannot_train_are_left_out_by_name(computer):
    results = {"0": CheckFailure("busy", CUDA_13), "3": CheckFailure("no kernel", CUDA_13)}
    here = computer([{}, {}, {"lost": True}, V100], results)
    assert here.plan().environment["CUDA_VISIBLE_DEVICES"] == "1"
    said = "\n".join(here.said)
    assert "Leaving out GPU 0: NVIDIA H100: a test run failed (busy)" in said
    assert "GPU 2: the driver cannot reach it" in said and "GPU 3: Tesla V100: torch" in said


@pytest.mark.parametrize(
    ("visible", "used"), [("2,0", "2,0"), ("GPU-1a", "GPU-1a"), ("1,7,2", "1"), ("-1", None)]
)
def test_only_the_visible_gpus_are_used(computer, monkeypatch, visible, used):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert computer([{}] * 3).plan().environment.get("CUDA_VISIBLE_DEVICES") == used


@pytest.mark.parametrize("card", [{"mode": pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS}, {"gib": 4}])
def test_an_exclusive_or_a_small_gpu_gets_one_trial_at_a_time(computer, card):
    assert slots(computer([card]).plan()) == "1 slot(s), 1 to a GPU"


def test_more_slots_than_an_exclusive_gpu_admits_are_refused(computer):
    with pytest.raises(InputError, match="exclusive-process mode"):
        computer([{"mode": pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS}]).plan(slots=2)


def test_a_gpu_with_room_for_one_trial_is_used(computer, monkeypatch):
    here, full = computer([{"load": 99}]), CheckFailure("CUDA error: out of memory", CUDA_13)
    alone = replace(GOOD, rates={1: 1})
    monkeypatch.setattr(check, "measure", lambda counts, where: alone if counts == [1] else full)
    assert slots(here.plan()) == "1 slot(s), 1 to a GPU"


def test_a_card_whose_driver_is_not_loaded_stops_the_run(computer, monkeypatch, tmp_path):
    def not_loaded():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

    here = computer([])
    monkeypatch.setattr(pynvml, "nvmlInit", not_loaded)
    monkeypatch.setattr("trainables.devices.nvidia._PCI_DEVICES", tmp_path / "pci")
    assert not here.plan().gpus
    (card := tmp_path / "pci" / "0000:01:00.0").mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    with pytest.raises(InputError, match=r"driver does not answer.*--gpus 0"):
        here.plan()


def test_one_core_feeds_every_gpu_and_the_run_says_what_would_be_faster(computer):
    here = computer([{}] * 4, cores=1)
    assert slots(here.plan()) == "4 slot(s), 1 to a GPU on 4 GPUs"
    assert "only 1 core to feed 4 GPUs" in here.said[-1] and "--cpus-per-task" in here.said[-1]


def test_slots_fit_the_hosts_memory(computer):
    here = computer([{}] * 4, gib=6)
    assert slots(here.plan()) == "2 slot(s), 1 to a GPU on 2 GPUs"
    assert "holds 2 slots" in here.said[-1]
    assert slots(computer([], cores=8, gib=3).plan()) == "2 slot(s), 4 CPU thread(s) each"
    assert slots(computer([], cores=2, gib=1).plan()) == "1 slot(s), 2 CPU thread(s) each"


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/slurm/job_7/step_0/task_0", "slurm/job_7/memory.max"),
        ("0::/", "memory.max"),
        ("5:cpu:/\n4:memory:/slurm/job_7/step_0", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
)
def test_a_cgroups_limit_on_memory_counts_from_any_level(tmp_path, membership, file):
    files = {"proc/self/cgroup": membership, "sys/fs/cgroup/slurm/memory.max": "max\n"}
    for name, text in (files | {f"sys/fs/cgroup/{file}": "123456789\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_memory(tmp_path) == 123_456_789


def test_apple_silicon_has_one_gpu(computer, monkeypatch):
    here = computer([])
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert here.plan(gpus=1) == here.plan()
    assert here.plan(gpus=1).environment == {}
    with pytest.raises(InputError, match="Apple silicon has one GPU"):
        here.plan(gpus=2)


def test_doctor_measures_again_and_shows_the_decisions(computer, cli):
    slow = replace(GOOD, graphed=Run([2.0, 1.5], 30_000))
    here = computer([{}, {}], {"0": slow})
    said = cli("doctor").stdout
    assert "NVIDIA H100, bfloat16 (GPU 0, 1; driver 580.65)" in said
    assert "CUDA graphs are off: they are no faster" in said
    assert "2 short trials at once: 110,000 images/s (the default)" in said
    facts = json.loads(cli("doctor", "--json").stdout)
    assert facts["slots"] == "4 slot(s), 2 to a GPU on 2 GPUs"
    assert (facts["devices"][0]["graphs"], facts["devices"][0]["trials"]) == (False, 2)
    assert here.measured == ["0", "0"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="here the real self-check would pass")
def test_the_real_check_finds_that_torch_cannot_use_a_listed_gpu(cli, workspace, monkeypatch):
    monkeypatch.delenv("SWEEP_DEVICE", raising=False)
    fake_driver.install(monkeypatch.setattr, [{}] * 2, driver="470.1", cuda=11040)
    refusal = cli("run", write_study(), status=2).stderr
    assert "no GPU of this machine can train" in refusal and "Update the NVIDIA driver" in refusal
    assert not workspace.folder("tiny").exists

    facts = json.loads(cli("doctor", "--json", status=1).stdout)
    assert facts["slots"] is None and "Update the NVIDIA driver" in facts["problems"][0]
    (cpu,) = facts["devices"]
    assert cpu["device"].startswith("CPU, ") and min(cpu["rates"].values()) > 0
