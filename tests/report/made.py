"""Sweeps with drawn predictions, for what tiny training runs cannot show."""

import csv
import io
from dataclasses import dataclass, field, replace

import numpy as np

from orchestrator.report.build import compose
from orchestrator.report.document import Figure, Listing, Table, Text
from orchestrator.report.formats.csv import table as as_csv
from orchestrator.report.predictions import Predictions
from orchestrator.report.results import Options, Results
from orchestrator.state.summary import Repeat, Summary
from trainables import metrics
from trainables.data.splits import TEST
from trainables.evidence import Evidence, Pictures

NASTY = [
    "=1+1",
    "<script>alert(1)</script>",
    r"$\frac{$ a_b^c & 5% #1 ~",
    "[x](y) | *z* `w`",
    '猫 café "q" --',
    "@line\nbreak\x1b[31m",
]


def draw_labels(random, images, classes, multilabel=False):
    if multilabel:
        return random.choice([1, 0, -1], (images, classes), p=[0.3, 0.65, 0.05]).astype(np.int8)
    return random.permutation(np.arange(images) % classes)


def draw_probabilities(random, labels, classes, skill=2.0, shared=0):
    """`shared` is noise that several models have in common, as hard images are."""
    multilabel = labels.ndim == 2
    signal = (labels == 1) - 0.5 if multilabel else np.eye(classes)[labels]
    logits = skill * signal + shared + random.normal(size=signal.shape)
    return metrics.probabilities_of(skill * logits, multilabel).astype(np.float32)


def predictions_of(labels, probabilities, groups=None):
    rows = np.arange(len(labels))
    return Predictions(rows, labels, probabilities, rows if groups is None else groups)


@dataclass
class Made:
    summary: Summary
    evidence: Evidence
    pictures: Pictures | None = None
    curves: list = field(default_factory=list)
    winning_study: str = "model: metenet\n"
    repeats: dict = field(default_factory=dict)

    def repeat_probabilities(self, seed):
        return self.repeats[seed]

    def with_seeds(self, *skills, seed=0):
        """With a repeat of each of these skills."""
        labels, random = self.tested[0], np.random.default_rng([seed, 2])
        classes = len(self.summary.classes)
        drawn = {n: draw_probabilities(random, labels, classes, s) for n, s in enumerate(skills, 1)}
        repeats = [Repeat(seed=n, test=metrics.score_all(labels, p)) for n, p in drawn.items()]
        best = self.summary.best.model_copy(update={"repeats": repeats})
        return replace(self.changed(best=best), repeats=drawn)

    @property
    def tested(self):
        return self.evidence.labels[self.evidence.test_rows], self.evidence.test_probabilities

    def scored_on(self, kept, probabilities=None):
        """With only these of its test images, and perhaps with other answers."""
        chances = self.evidence.test_probabilities if probabilities is None else probabilities
        rows = self.evidence.test_rows[kept]
        evidence = replace(self.evidence, test_rows=rows, test_probabilities=chances[kept])
        scores = metrics.score_all(evidence.labels[rows], chances[kept])
        best = self.summary.best.model_copy(update={"test": scores, "test_images": len(rows)})
        return replace(self.changed(best=best), evidence=evidence)

    def changed(self, **fields):
        return replace(self, summary=self.summary.model_copy(update=fields))


def candidate(number, params, folds, state="complete", parameters=1000):
    """Of a ladder with the rungs 1×1, 3×1, 3×2 and 3×3; without folds, pruned at the first."""
    scores = [0.3 + number / 100] + [np.mean(folds[: at + 1]) for at in range(len(folds))]
    return {
        "number": number,
        "params": params,
        "state": state,
        "folds": folds,
        "epochs": 3 * len(folds) or 1,
        "rung_scores": scores,
        "rung_seconds": [number + at for at in range(len(scores))],
        "loss": 1.0,
        "seconds": 2.0 * (3 * len(folds) or 1),
        "parameters": parameters,
        "reason": None,
    }


def made(
    name="one",
    classes=("a", "b", "c"),
    skill=2.0,
    seed=0,
    data="digits",
    images=300,
    multilabel=False,
    test=True,
    parameters=1000,
    complete=True,
    shared_device=False,
    candidates=None,
    origin="scratch",
    group_size=1,
    lead=None,
    **study,
):
    """A finished sweep. Those with equal `data` and `images` are tested on the same images.

    `lead` is added to its validation scores, which otherwise follow its `skill`.
    """
    count, random = len(classes), np.random.default_rng([seed, 1])
    labels = draw_labels(np.random.default_rng(0), 2 * images, count, multilabel)
    fold_ids = np.r_[np.arange(images) % 3, np.full(images, TEST if test else 0)].astype(np.int8)
    held, rest = np.flatnonzero(fold_ids == TEST), np.flatnonzero(fold_ids >= 0)
    evidence = Evidence(
        ids=np.array([f"image-{at}" for at in range(2 * images)]),
        digests=np.arange(2 * images, dtype=np.uint64),
        labels=labels,
        fold_ids=fold_ids,
        groups=np.arange(2 * images) // group_size,
        classes=np.array(classes),
        validation_rows=rest,
        validation_probabilities=draw_probabilities(random, labels[rest], count, skill),
        test_rows=held,
        test_probabilities=draw_probabilities(random, labels[held], count, skill),
        train_rows=rest,
        train_probabilities=draw_probabilities(random, labels[rest], count, skill + 1),
        kernels=np.empty((0, 0, 0, 0), np.float32),
    )
    lead = (skill - 2) / 50 if lead is None else lead
    candidates = candidates or [candidate(0, {}, [0.8 + lead, 0.82 + lead, 0.87 + lead])]
    folds = candidates[0]["folds"]
    best = {
        "number": 0,
        "params": candidates[0]["params"],
        "mean": np.mean(folds),
        "std": np.std(folds, ddof=1),
        "test": metrics.score_all(labels[held], evidence.test_probabilities) if test else None,
        "model_uri": "runs:/0/model",
        "looks": int(test),
        "parameters": parameters,
        "training_images": len(rest),
        "training_seconds": 75.0,
        "shared_device": shared_device,
        "latency_ms": 1.5,
        "device": "CPU",
    }
    facts = {"name": data, "fingerprint": data, "test_fingerprint": f"{data}{images}"}
    facts |= {"multilabel": multilabel, "validation_images": images // 3, "notes": []}
    sections = {"data": {"name": "digits", "folds": 3}, "model": {"name": "metenet"}}
    summary = Summary(
        id=name,
        name=name,
        owner="user",
        metric="auc" if multilabel else "accuracy",
        images={"train": len(rest), "test": len(held)},
        classes=list(classes),
        data=facts | {"complete": complete},
        origin=origin,
        study=sections | {"train": {"epochs": 3}} | study,
        rungs=[(1, 1), (3, 1), (3, 2), (3, 3)],
        state="finished",
        error=None,
        seconds=60,
        environment={},
        candidates=candidates,
        best=best,
    )
    return Made(summary, evidence)


class Read:
    """A composed report, with its tables as the CSV files hold them."""

    def __init__(self, *sources, **options):
        self.document = compose(Results(sources, Options(**options)))
        blocks = self.document.all_blocks()
        self.tables = {each.name: each for each in blocks if isinstance(each, Table)}
        self.listings = {each.name: each for each in blocks if isinstance(each, Listing)}
        self.figures = {each.name: each for each in blocks if isinstance(each, Figure)}
        self.text = "\n".join(each.text for each in blocks if isinstance(each, Text))

    def rows(self, name):
        return list(csv.DictReader(io.StringIO(as_csv(self.tables[name]))))

    def column(self, name, title, kind=float):
        return [kind(row[title]) if row[title] else None for row in self.rows(name)]
