"""Carrying out one job."""

import errno
import gc
import os
import re
import tempfile
import time
import traceback
from dataclasses import astuple
from pkgutil import resolve_name

import torch

from trainables import cache
from trainables.conclusion import conclude
from trainables.jobs import Conclusion, Ending, Failure, Job, Link, Pace, Probe, Trial, typical_cost
from trainables.learner import DivergedError, Learner

_PROBE_SECONDS = 1.5  # after which a probe starts no further trial
_KEPT_GPU_BYTES = 2**30
_NO_MEMORY = re.compile(
    "out of memory|ALLOC_FAILED|can't allocate memory"
)  # as other layers say it


def perform(job: Job, link: Link, threads: int) -> Ending:
    """Whatever goes wrong in a model comes back as a Failure, and the slot lives on."""
    torch.set_num_threads(threads)
    if not _device_works():
        os._exit(1)  # the job is then lost, and so continues on a new worker
    ending = _attempt(job, link)
    if torch.cuda.memory_reserved() > _KEPT_GPU_BYTES and _device_works():
        gc.collect()
        torch.cuda.empty_cache()  # a neighbour may need it
    return ending


def _device_works() -> bool:
    """After an illegal access, CUDA refuses every further call from that process."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def _attempt(job: Job, link: Link) -> Ending:
    try:
        if isinstance(job, Probe):
            return _probe(job, link)
        if isinstance(job, Conclusion):
            return conclude(job, _learner(job.trial, link))
        return _learner(job, link).fit()
    except DivergedError as error:
        return Failure("diverged", str(error))
    except (Exception, SystemExit) as error:
        reason, trace = f"{type(error).__name__}: {error}", traceback.format_exc()
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return Failure("disk full", f"{tempfile.gettempdir()} or {cache.root()}")
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or _NO_MEMORY.search(reason):
            return Failure("out of memory", f"out of memory: {error}", trace)
        return Failure("failed", reason, trace)


def _learner(trial: Trial, link: Link) -> Learner:
    return resolve_name(trial.model.learner)(trial, link)


def _probe(job: Probe, link: Link) -> Pace:
    paces = [_learner(job.trials[0], link).pace()]
    started = time.monotonic()
    for trial in job.trials[1:]:
        if time.monotonic() - started > _PROBE_SECONDS:
            break
        link.pulse(0)
        try:
            paces.append(_learner(trial, link).pace())
        except Exception:  # a draw that does not fit the images will cost the search no time
            continue
    return Pace(*map(typical_cost, zip(*map(astuple, paces), strict=True)))
