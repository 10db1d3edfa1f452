"""Carrying out one job."""

import gc
import os
import time
from dataclasses import astuple, replace

import torch

from trainables.devices.messages import first_line, says_out_of_memory
from trainables.failures import failure_of
from trainables.finalize.artifacts import make_artifacts
from trainables.finalize.evaluation import evaluate_winner
from trainables.finalize.repeat import repeat_winner
from trainables.jobs import (
    ArtifactsJob,
    EvaluationJob,
    Failure,
    Job,
    Link,
    Notice,
    ProbeJob,
    ProbeResult,
    RepeatJob,
    Result,
    typical_cost,
)
from trainables.learner import learner_for
from trainables.training.device import pick_device

_PROBE_SECONDS = 2.5  # after which a probe starts no further trial
_KEPT_GPU_BYTES = 2**30


def run_job(job: Job, link: Link, threads: int) -> Result:
    """Whatever goes wrong in a model comes back as a Failure, and the slot lives on."""
    torch.set_num_threads(threads)
    if not _device_works():
        os._exit(1)  # the job is then lost, and so continues on a new worker
    result = _attempt(job, link)
    if torch.cuda.memory_reserved() > _KEPT_GPU_BYTES and _device_works():
        gc.collect()
        torch.cuda.empty_cache()  # a neighbour may need it
    return result


def _device_works() -> bool:
    """After an illegal access, CUDA refuses every further call from that process."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def _attempt(job: Job, link: Link) -> Result:
    try:
        device = pick_device()
    except Exception as error:
        if link.neighbours > 1 and says_out_of_memory(str(error)):  # which they may have filled
            return failure_of(error, link.neighbours)
        return Failure("bad GPU", f"CUDA cannot start on it ({first_line(error)}).")
    link.send(Notice(f"Device: {device.describe()}."))
    try:
        with device.own_stream():
            if isinstance(job, ProbeJob):
                return _probe(job, link)
            if isinstance(job, EvaluationJob):
                return evaluate_winner(job, learner_for(job.final, link))
            if isinstance(job, ArtifactsJob):
                return make_artifacts(job, learner_for(job.final, link))
            if isinstance(job, RepeatJob):
                return repeat_winner(job, learner_for(job.final, link))
            learner = learner_for(job, link)
            return learner.fit() if job.rush is None else learner.rush()
    except (Exception, SystemExit) as error:
        return failure_of(error, link.neighbours)


def _probe(job: ProbeJob, link: Link) -> ProbeResult:
    if pick_device().cuda:
        learner_for(job.trials[0], link).pace()  # loads the GPU's libraries, once for the process
    started = time.monotonic()
    paces: list[ProbeResult | None] = []
    for trial in job.trials:
        if paces and time.monotonic() - started > _PROBE_SECONDS and not job.thorough:
            break
        link.heartbeat(0)
        try:
            paces.append(learner_for(trial, link).pace())
        except Exception:  # a candidate that fails at once will cost the search no time
            if not any(paces) and (trial is job.trials[-1] or not job.thorough):
                raise
            paces.append(None)
    # Each timing across the trials. The last field, `trials`, is none.
    timings = zip(*(astuple(each)[:-1] for each in paces if each), strict=True)
    typical = ProbeResult(*map(typical_cost, timings))  # type: ignore[arg-type]
    return replace(typical, trials=tuple(paces))
