"""Record a table of learning curves for `benchmarks.replay`.

    python -m benchmarks.record_curves benchmarks/curves/fashion-mnist.jsonl

Random MetENet candidates train on 3,000 Fashion-MNIST images at 14×14, for 9 epochs on each of
5 folds. `val[fold][epoch]` is validation accuracy; `test[fold]` is the final accuracy on 4,000
other images, and its mean is the candidate's true quality.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec
from trainables.data.splits import make_split
from trainables.jobs import Recorder, TrainJob
from trainables.models.catalogue import MetENetOptions
from trainables.training.loop import NetworkLearner
from trainables.training.recipe import Recipe

CANDIDATES, EPOCHS = 80, 9
DATA = DataSpec(name="fashion-mnist", size=14, limit=7000, test=4 / 7)


def record(number: int) -> dict:
    random = np.random.default_rng(number)
    model = {
        "dropout": round(random.uniform(0, 0.5), 2),
        "blocks": int(random.integers(1, 4)),
        "filters": int(random.choice([4, 8, 12])),
    }
    train = {
        "lr": round(10 ** random.uniform(-4, -1.5), 5),
        "muon_lr": round(10 ** random.uniform(-2.5, -0.5), 4),
        "batch_size": int(random.choice([64, 128, 256])),
    }
    dataset = load_dataset(DATA)
    split = make_split(dataset, DATA)
    curves, tests, seconds = [], [], []
    for fold in range(DATA.folds):
        trial = TrainJob(
            images=dataset.entry,
            assets={},
            model=MetENetOptions(name="metenet", hidden=128, **model),
            recipe=Recipe(epochs=EPOCHS, **train),
            metric="accuracy",
            seed=0,
            fold=fold,
            train=split.train(fold),
            validation=split.validation(fold),
            epochs=EPOCHS,
        )
        link = Recorder()
        learner = NetworkLearner(trial, link)
        learner.fit()
        curves.append([round(epoch.metrics["val_accuracy"], 4) for epoch in link.epochs])
        seconds += [epoch.seconds for epoch in link.epochs]
        right = learner.logits(split.test).argmax(1) == dataset.labels[split.test]
        tests.append(round(right.mean(), 4))
    pace = round(float(np.median(seconds)), 4)
    return {"params": model | train, "val": curves, "test": tests, "epoch_seconds": pace}


if __name__ == "__main__":
    torch.set_num_threads(1)
    with Path(sys.argv[1]).open("w") as table:
        for number in range(CANDIDATES):
            print(json.dumps(record(number), separators=(",", ":")), file=table, flush=True)
