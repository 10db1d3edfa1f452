"""The self-check's subprocess. Its arguments are the numbers of concurrent trials to time.

It prints a Check or a CheckFailure as JSON. It never touches the GPU itself, so that it can fork a
process for each trial, which then need not import torch again.
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing.synchronize import Barrier

import torch
import torch._dynamo  # or every process would import it at its first optimiser step

from trainables.devices.builds import Build
from trainables.devices.check import RESULT, Check, CheckFailure, Run
from trainables.devices.messages import first_line
from trainables.devices.reference import BATCH, reference_trial
from trainables.jobs import Recorder
from trainables.training.device import pick_device
from trainables.training.graphs import Graphed
from trainables.training.loop import NetworkLearner

_EPOCHS = 3
_TRIAL_SECONDS = 0.5  # of training, like the first rung of a small study on a fast GPU
_LEAST_STEPS = 10
_ROUND_SECONDS = 1.5

_all_started: Barrier


def measure(counts: list[int]) -> Check:
    reference_trial(1, 1)  # writes the images once
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    most = max(counts)
    with ProcessPoolExecutor(most, context, _start, (context.Barrier(most),)) as pool:
        list(pool.map(_warm_up, range(most)))
        check = pool.submit(_compare_steps).result()
        fastest = check.graphed if check.graphed and check.graphs else check.eager
        steps = max(round(_TRIAL_SECONDS * fastest.rate / BATCH), _LEAST_STEPS)
        rates = {}
        for count in counts:
            rates[count] = sum(pool.map(_short_trials, [steps] * count, [check.graphs] * count))
    return replace(check, rates=rates)


def _start(barrier: Barrier) -> None:
    global _all_started
    _all_started = barrier


def _warm_up(number: int) -> None:
    _all_started.wait()  # so that each process takes one of these calls
    _train(steps=5 if pick_device().cuda else 1, epochs=1, graphs=False, validated=True)


def _train(steps: int, epochs: int, graphs: bool, validated: bool = False) -> Run:
    link = Recorder(graphs)
    with pick_device().own_stream():
        learner = NetworkLearner(reference_trial(steps, epochs, validated), link)
        learner.fit()
    step = learner.run_step
    return Run(
        losses=[epoch.metrics["train_loss"] for epoch in link.epochs],
        rate=steps * BATCH / min(epoch.seconds for epoch in link.epochs[-2:]),
        capture_error=step.error if isinstance(step, Graphed) else None,
    )


def _compare_steps() -> Check:
    device = pick_device()
    steps = 20 if device.cuda else 2
    eager = _train(steps, _EPOCHS, graphs=False)
    graphed = _train(steps, _EPOCHS, graphs=True) if device.cuda else None
    return Check(device.describe(), eager, graphed, {})


def _short_trials(steps: int, graphs: bool) -> float:
    """Images a second including set-up and validation, when other trials can use the idle GPU."""
    started, trials = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < _ROUND_SECONDS:
        _train(steps, 1, graphs, validated=True)
        trials += 1
    return trials * steps * BATCH / seconds


if __name__ == "__main__":
    result: Check | CheckFailure
    try:
        result = measure([int(word) for word in sys.argv[1:]])
    except Exception as error:
        build = Build(str(torch.__version__), torch.version.cuda, torch.cuda.get_arch_list())
        result = CheckFailure(first_line(error), build)
    print(RESULT.dump_json(result).decode())
