"""Search policies replayed on recorded learning curves, so that no training is needed.

    python -m benchmarks.replay [--json] [--measure speedup] [--slots 8] TABLE...

speedup     How many times less compute a policy needs than version 0.2.0, to reach the mean regret
            that 0.2.0 has after 5, 10 and 20 full trainings. It uses a table's first fold.
slow-start  How often a search finds a best candidate that starts slowly, within 20 trainings.
estimate    What the report says that early stopping cost, beside what it did cost.
folds       The cost of a pick within 1 and 0.5 points of the best, with random proposals, on tables
            that have folds. Folds that idle slots train ahead are paid for, needed or not.

Regret is how far the pick's quality lies below the table's best. `tables.py` describes the files.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import gmean

from benchmarks.replay import measures, rivals, searches
from benchmarks.replay.tables import Table

POLICIES = {"sweep": searches.Replay, "random": searches.RandomReplay, "cqr": rivals.AshaCqr}
FOLD_POLICIES = {
    "sweep": searches.RandomReplay,
    "all folds": rivals.AllFolds,
    "lockstep ASHA": rivals.LockstepAsha,
    "one-fold ASHA": rivals.OneFoldAsha,
}


def speedup(table: Table, options: argparse.Namespace) -> dict[str, float]:
    table, seeds, slots = table.first_fold(), options.seeds, options.slots
    reference = measures.curve(table, searches.ReleasedReplay, seeds, slots, measures.BUDGETS[-1])
    policy, own_seeds = POLICIES[options.policy], options.policy_seeds or seeds
    ratios = measures.speedups(table, policy, reference, own_seeds, slots)
    return dict(zip(map(str, measures.BUDGETS), ratios, strict=True))


def slow_start(table: Table, options: argparse.Namespace) -> dict[str, float]:
    policies = {"0.2.0": searches.ReleasedReplay, "sweep": searches.Replay}
    return {
        name: measures.finds_slow_best(table.first_fold(), policy, options.seeds, options.slots)
        for name, policy in policies.items()
    }


def estimate(table: Table, options: argparse.Namespace) -> dict[str, float]:
    arguments = table.first_fold(), searches.Replay, options.seeds, options.slots
    return measures.estimated_and_true_cost(*arguments)


def folds(table: Table, options: argparse.Namespace) -> dict[str, float]:
    curves = {
        name: measures.curve(table, policy, options.seeds, options.slots, np.inf, 0.005)
        for name, policy in FOLD_POLICIES.items()
    }
    return {
        f"{name} to {points}": curve.cost_to(points / 100)
        for name, curve in curves.items()
        for points in (1, 0.5)
    }


# Each with the mean that sums it up over tables.
MEASURES = {
    "speedup": (speedup, gmean),
    "slow-start": (slow_start, np.mean),
    "estimate": (estimate, np.mean),
    "folds": (folds, gmean),
}


def measure(file: Path, options: argparse.Namespace) -> dict[str, float]:
    warnings.simplefilter("ignore")  # of experimental features in Optuna
    return MEASURES[options.measure][0](Table.read(file), options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--measure", choices=MEASURES, default="speedup")
    parser.add_argument("--policy", choices=POLICIES, default="sweep", help="for the speedup")
    parser.add_argument("--slots", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=32)
    parser.add_argument("--policy-seeds", type=int, help="fewer than 0.2.0's, for a slow policy")
    parser.add_argument("--json", action="store_true", help="print only the means over tables")
    options = parser.parse_args()
    results = Parallel(-1)(delayed(measure)(file, options) for file in options.tables)
    mean = MEASURES[options.measure][1]
    means = {key: round(float(mean([each[key] for each in results])), 3) for key in results[0]}
    if options.json:
        print(json.dumps({options.measure: means}))
    else:
        names = [file.name.partition(".")[0] for file in options.tables]
        for name, each in zip([*names, "all"], [*results, means], strict=True):
            print(f"{name:24}", "; ".join(f"{key}: {value:.2f}" for key, value in each.items()))
