"""The strongest rival: Tune's ASHA with Optuna on one fold, and no tracker.

    python -m benchmarks.one_fold STUDY.yaml FOLDER

It then trains the winner's other folds and its refit side by side. It uses the product's own
training loop, with the same augmentation, seeding and allocator settings, so only the search and
the orchestration differ.
"""

import json
import os
import statistics
import sys
from functools import partial

import numpy as np

from benchmarks.baselines import optuna_search, problem, slot_layout
from benchmarks.replay.released import epoch_rungs
from trainables import metrics
from trainables.jobs import REFIT, Epoch, Recorder, TrainJob
from trainables.training.allocator import ALLOCATOR_ENVIRONMENT

METRIC = "accuracy"


class Reporter(Recorder):
    def send(self, message):
        from ray import tune

        if isinstance(message, Epoch):
            tune.report({METRIC: message.metrics[f"val_{METRIC}"]})


def train(file, params, fold, link):
    """The fold's validation score, or after the refit the test score."""
    from trainables.training.loop import NetworkLearner

    study, dataset, split = problem(file)
    model, recipe = study.candidate(params)
    refit = fold == REFIT
    job = TrainJob(
        images=dataset.entry,
        assets=model.fetch_assets(),
        model=model,
        recipe=recipe,
        metric=METRIC,
        seed=study.search.seed,
        fold=fold,
        train=split.development if refit else split.train(fold),
        validation=np.empty(0, int) if refit else split.validation(fold),
        epochs=study.epochs,
    )
    learner = NetworkLearner(job, link)
    score = learner.fit().score
    if not refit:
        return score
    probabilities = metrics.probabilities_of(learner.logits(split.test), False)
    return metrics.score(METRIC, dataset.labels[split.test], probabilities)


def trial(config, file):
    train(file, config, 0, Reporter())


def search(file, folder):
    os.environ.update(ALLOCATOR_ENVIRONMENT, TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1")
    import ray
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler

    from benchmarks import one_fold  # by name, so that a worker's caches last between trials

    study = problem(file)[0]
    layout, slots = slot_layout(study)
    first_rung = epoch_rungs(study.epochs)[0]
    ray.init(address="local", include_dashboard=False, log_to_driver=False)
    results = tune.Tuner(
        tune.with_resources(partial(one_fold.trial, file=file), layout.resources),
        tune_config=tune.TuneConfig(
            metric=METRIC,
            mode="max",
            search_alg=optuna_search(study),
            scheduler=ASHAScheduler(
                max_t=study.epochs, grace_period=first_rung, reduction_factor=3
            ),
            num_samples=study.search.candidates,
            max_concurrent_trials=slots,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=folder, verbose=0),
    ).fit()
    full = [each for each in results if each.metrics.get("training_iteration") == study.epochs]
    best = max(full, key=lambda each: each.metrics[METRIC])

    finish = ray.remote(num_cpus=layout.resources["cpu"], num_gpus=layout.resources["gpu"])(
        lambda fold: one_fold.train(file, best.config, fold, Recorder())
    )
    test, *folds = ray.get([finish.remote(fold) for fold in (REFIT, *range(1, study.data.folds))])
    ray.shutdown()
    mean = statistics.fmean([best.metrics[METRIC], *folds])
    return {"params": best.config, "mean": mean, "test": {METRIC: test}}


if __name__ == "__main__":
    print(json.dumps({"sweeps": [{"best": search(*sys.argv[1:])}]}))
