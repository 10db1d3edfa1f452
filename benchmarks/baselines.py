"""A study's search as others would assemble it from Ray Tune, Optuna and MLflow.

    python -m benchmarks.baselines stock|expert STUDY.yaml FOLDER

Both use the study's model, optimiser, space, folds and candidates, on as many slots as the product
would, and end with a refit on all cores and one test score.
"""

import functools
import json
import os
import sys
from pathlib import Path

import numpy as np

from benchmarks.replay.released import epoch_rungs
from orchestrator.execution.machine import this_machine
from orchestrator.execution.slots import Resources, lay_out
from orchestrator.study.loading import Loader
from orchestrator.study.space import Choices
from trainables.data.loading import load_dataset
from trainables.data.splits import make_split

GOAL = {"metric": "accuracy", "mode": "max"}


@functools.cache
def problem(file):
    study = Loader().load(Path(file))[0].study
    dataset = load_dataset(study.data)
    return study, dataset, make_split(dataset, study.data)


@functools.cache
def resident(file):
    from benchmarks.loops import on_device

    return on_device(problem(file)[1])


def make_loop(kind, file, config, rows):
    from benchmarks.loops import Expert, Stock

    study, dataset, _ = problem(file)
    if kind == "expert":
        return Expert(*study.candidate(config), *resident(file), rows)
    return Stock(*study.candidate(config), dataset.images, dataset.labels, rows)


def train(config, kind, file):
    """Stock: the fold that the Repeater names. Expert: all folds in lockstep, under ASHA."""
    from ray import tune
    from ray.tune.search.repeater import TRIAL_INDEX

    from benchmarks import baselines  # whose caches, unlike a pickled copy's, last between trials

    study, _, split = baselines.problem(file)
    folds = [config[TRIAL_INDEX]] if kind == "stock" else range(study.data.folds)
    loops = {fold: baselines.make_loop(kind, file, config, split.train(fold)) for fold in folds}
    for epoch in range(study.epochs):
        for loop in loops.values():
            loop.epoch(epoch)
        scores = [loop.accuracy(split.validation(fold)) for fold, loop in loops.items()]
        tune.report({"accuracy": float(np.mean(scores))})


def optuna_search(study):
    """TPE over the study's space, with its defaults first."""
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    space = {}
    for key, each in study.space.dimensions.items():
        if isinstance(each, Choices):
            space[key] = tune.choice(each.choices)
        elif each.whole:
            space[key] = tune.randint(each.low, each.high + 1)
        else:
            space[key] = (tune.loguniform if each.log else tune.uniform)(each.low, each.high)
    first = [study.space.defaults()]
    return OptunaSearch(space, points_to_evaluate=first, seed=study.search.seed, **GOAL)


def slot_layout(study):
    """The product's shape of a slot, with a GPU as full as can be, and how many there are."""
    candidates = study.search.candidates
    machine = this_machine(Resources(), candidates, lambda text: None).node
    layout = lay_out([machine], Resources(), candidates)
    return layout, layout.count([machine])


def search(kind, file, folder):
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search import Repeater

    study = problem(file)[0]
    folds, candidates = study.data.folds, study.search.candidates
    optuna, (layout, slots) = optuna_search(study), slot_layout(study)
    share = (1 if kind == "stock" else 1 / layout.per_gpu) if layout.per_gpu else 0
    if kind == "stock":
        settings = {"search_alg": Repeater(optuna, folds), "num_samples": candidates * folds}
    else:
        rung = epoch_rungs(study.epochs)[0]
        asha = ASHAScheduler(max_t=study.epochs, grace_period=rung, reduction_factor=3)
        settings = {"search_alg": optuna, "num_samples": candidates, "scheduler": asha}
        settings |= {"reuse_actors": True, "max_concurrent_trials": slots}
        os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    ray.init(address="local", include_dashboard=False, log_to_driver=False)
    logger = MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name=kind)
    trainable = functools.partial(train, kind=kind, file=file)
    results = tune.Tuner(
        tune.with_resources(trainable, {"cpu": layout.threads, "gpu": share}),
        tune_config=tune.TuneConfig(**GOAL, **settings),
        run_config=tune.RunConfig(storage_path=folder, callbacks=[logger], verbose=0),
    ).fit()
    ray.shutdown()
    assert not results.errors, results.errors[0]

    scores = {}
    for result in results:
        if result.metrics["training_iteration"] == study.epochs:
            params = json.dumps({key: result.config[key] for key in study.space.dimensions})
            scores.setdefault(params, []).append(result.metrics["accuracy"])
    best = max(scores, key=lambda params: np.mean(scores[params]))
    return json.loads(best), float(np.mean(scores[best]))


if __name__ == "__main__":
    kind, file, folder = sys.argv[1:]
    params, mean = search(kind, file, folder)
    study, _, split = problem(file)
    loop = make_loop(kind, file, params, split.development)
    for epoch in range(study.epochs):
        loop.epoch(epoch)
    best = {"params": params, "mean": mean, "test": {"accuracy": loop.accuracy(split.test)}}
    print(json.dumps({"sweeps": [{"best": best}]}))
