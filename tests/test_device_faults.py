"""Whom a failure is blamed on, and batches that cannot fit."""

import gc
import json
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from orchestrator.execution.slot_gpu import SlotGpu, claim_gpu
from tests import fake_driver
from tests.studies import patterns, write_study
from tests.test_training import trial
from trainables.data.dataset import Shape
from trainables.devices.builds import Build
from trainables.devices.check import CheckFailure
from trainables.devices.nvidia import describe_gpu
from trainables.failures import failure_of
from trainables.jobs import Failure, ProbeJob, Recorder
from trainables.models.catalogue import parse_options
from trainables.models.classifier import build_classifier
from trainables.run_job import run_job
from trainables.training.device import Device, pick_device
from trainables.training.footprint import estimate_footprint
from trainables.training.loop import NetworkLearner
from trainables.training.recipe import Recipe
from trainables.training.step import Step

BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
CPU = Device(torch.device("cpu"), torch.float32, "CPU")
without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (BUSY, "bad GPU"),
        ("CUDA error: uncorrectable ECC error encountered", "bad GPU"),
        ("CUDA error: no kernel image is available for execution on the device", "bad GPU"),
        ("CUDA error: an illegal memory access was encountered", "lost"),
        ("CUDA error: unspecified launch failure", "lost"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "out of memory"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`", "out of memory"),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED_CUDART", "lost"),
        ("CUDA error: device-side assert triggered", "failed"),
        ("mat1 and mat2 shapes cannot be multiplied", "failed"),
    ],
)
def test_whose_fault_an_error_is(message, kind):
    assert failure_of(RuntimeError(message), neighbours=2).kind == kind


@pytest.mark.parametrize(
    ("free", "neighbours", "kind"),
    [(5, 1, "bad GPU"), (5, 2, "out of memory"), (60, 1, "out of memory")],
)
def test_memory_that_another_program_holds_is_no_candidates_fault(
    monkeypatch, free, neighbours, kind
):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, 100))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 20)
    assert failure_of(torch.OutOfMemoryError("no"), neighbours).kind == kind


@pytest.mark.parametrize(
    ("error", "blamed"), [(None, False), ("out of memory", False), ("illegal instruction", True)]
)
def test_after_crashes_the_reference_model_decides_about_the_gpu(monkeypatch, error, blamed):
    fake_driver.install(monkeypatch.setattr, [{}])
    retest = CheckFailure(error, Build("2.14", "13.0", ["sm_90"])) if error else fake_driver.GOOD
    monkeypatch.setattr("trainables.devices.check.measure", lambda counts, environment: retest)
    assert (SlotGpu(describe_gpu("0")).fault() is not None) == blamed


@pytest.mark.parametrize(("neighbours", "kind"), [(1, "bad GPU"), (4, "out of memory")])
def test_a_gpu_that_neighbours_have_filled_is_not_retired(monkeypatch, neighbours, kind):
    def full():
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr("trainables.run_job.pick_device", full)
    link = Recorder()
    link.neighbours = neighbours
    assert run_job(trial(), link, 1).kind == kind


def test_training_goes_on_after_a_step_that_was_cut_short_in_fp16(monkeypatch):
    monkeypatch.setattr(
        "trainables.learner.pick_device", lambda: replace(CPU, precision=torch.half)
    )
    learner = NetworkLearner(trial(32, epochs=1), Recorder())
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr("trainables.training.muon.Stack.descend", lambda *details: 1 / 0)
        learner.fit()
    learner.optimizers.abandon_step()
    assert learner.fit().done


def test_a_trials_step_is_freed_before_the_next_begins(monkeypatch):
    """A graph that was freed later would take the stream's workspace from the one in use."""
    steps, build = weakref.WeakSet(), Step.__init__
    monkeypatch.setattr(
        Step, "__init__", lambda self, *parts: steps.add(self) or build(self, *parts)
    )
    run_job(trial(epochs=1), Recorder(), 1)  # imports, whose frames linger
    gc.collect()
    gc.disable()
    try:
        for job in (trial(epochs=1), ProbeJob((trial(),)), trial(optimizer="sgd", lr=1e30)):
            run_job(job, Recorder(), 1)
            assert not steps
    finally:
        gc.enable()


@without_cuda
def test_a_slot_that_was_given_a_gpu_never_trains_on_the_cpu(monkeypatch):
    monkeypatch.setenv("SWEEP_DEVICE", "")
    assert "no NVIDIA driver lists it" in claim_gpu().problem
    pick_device.cache_clear()
    assert run_job(trial(), Recorder(), 1).kind == "bad GPU"


def test_predictions_use_the_cpu_where_no_kernel_runs_on_the_gpu(monkeypatch):
    def no_kernel(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.delenv("SWEEP_DEVICE", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert pick_device.__wrapped__().name == "CPU"


def test_any_job_that_meets_a_bad_gpu_is_handed_out_again(cli, jobs, monkeypatch):
    def run(name):
        sweep = json.loads(cli("run", write_study(), "--name", name, "--json").stdout)["sweeps"][0]
        return [(each["state"], each["rung_scores"]) for each in sweep["candidates"]]

    def fail_at_first(job, link, threads):
        return Failure("bad GPU", BUSY) if len(jobs) % 2 else run_job(job, link, threads)

    undisturbed, kinds = run("calm"), [type(job) for job in jobs]
    jobs.clear()
    monkeypatch.setattr("trainables.run_job.run_job", fail_at_first)
    assert run("shaken") == undisturbed
    assert [type(job) for job in jobs[::2]] == [type(job) for job in jobs[1::2]] == kinds


def test_a_batch_that_cannot_fit_is_refused_before_it_is_allocated(cli, jobs, monkeypatch):
    monkeypatch.setattr(Device, "memory", 24 * 2**30)
    labels = np.arange(40) % 2
    np.savez("wide.npz", images=patterns(labels, 16), labels=labels)
    data = {"name": None, "limit": None, "path": "wide.npz", "size": 1024}
    model = {"blocks": 4, "filters": 64, "hidden": 1024}
    study = write_study(data=data, model=model, train={"batch_size": 128})
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as allocations:
        refusal = cli("run", study, "--dry-run", status=2).stderr
    assert "needs at least" in refusal and "Lower data.size" in refusal
    assert max(event.cpu_memory_usage for event in allocations.events()) < 2**24
    assert "needs at least" in cli("run", study, status=1).stderr


def test_the_remedy_is_a_batch_that_fits():
    options, shape = parse_options({"name": "improvednet"}), Shape(3, 10, (512, 512))
    footprint = estimate_footprint(options, Recipe(), shape, CPU)
    with pytest.raises(MemoryError, match=r"a batch of 128 needs.*Set train.batch_size to 8,"):
        footprint.require(128, 24 * 2**30)
    footprint.require(8, 24 * 2**30)


@pytest.mark.parametrize("name", ["metenet", "timm/test_vit", "timm/test_resnet"])
def test_the_estimate_is_a_close_lower_bound_on_what_a_real_pass_keeps(name):
    options, shape = parse_options({"name": name}), Shape(3, 10, (160, 160))
    model = build_classifier(options, shape, {})
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as allocations:
        logits = model(torch.zeros(4, 160, 160, 3))
    kept = sum(event.self_cpu_memory_usage for event in allocations.events()) / len(logits)
    assert 0.7 < estimate_footprint(options, Recipe(), shape, CPU).per_image / kept < 1.001


def test_a_trial_too_large_for_its_share_says_so_and_fits_alone(monkeypatch):
    monkeypatch.setattr(Device, "memory", 2**28)
    options = {"name": "resnet18", "pretrained": False, "input_size": 32}
    job = replace(trial(64, epochs=1, batch_size=64), model=parse_options(options))
    monkeypatch.setattr("trainables.training.footprint._SMALL_BATCH_PIXELS", 0)
    crowded = Recorder()
    crowded.neighbours = 4
    assert run_job(job, crowded, 1).kind == "too large"
    assert run_job(job, Recorder(), 1).done
