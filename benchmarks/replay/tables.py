"""Tables of recorded learning curves.

A line of a table is a candidate: `params`, `epoch_seconds`, and its curves as `val[fold][epoch]`,
or for one split as `val_accuracy[epoch]` or `error[epoch]`. Its true quality is the mean of `test`,
or without that its last score. It may have `val_loss[epoch]` and `train_loss[epoch]`.
Keys that are also under `labels` have values with no order.
A table with the key `pct_to_freeze` is of pretrained models.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from orchestrator.study.space import Choices, Params, Range, Space

_LOSSES = ["val_loss", "train_loss"]
_MOST_CHOICES = 8  # a column with more values than this is a range
# The tables do not say how many images a score is from. These suit those with `test`, and without.
_FOLD_IMAGES, _SPLIT_IMAGES = 600, 10_000


@dataclass(frozen=True)
class Table:
    curves: np.ndarray  # (rows, folds, epochs) of validation accuracy
    quality: np.ndarray
    losses: np.ndarray | None  # (rows, 2, epochs) of validation and training loss, if recorded
    seconds: np.ndarray  # per epoch and fold
    space: Space
    points: np.ndarray  # (rows, keys): a choice's index, or a range's rank from 0 to 1
    validation_images: int
    pretrained: bool

    @classmethod
    def read(cls, file: Path) -> "Table":
        rows = pd.read_json(file, lines=True, precise_float=True)
        if "val" in rows:
            curves = np.array(rows["val"].tolist())
        elif "val_accuracy" in rows:
            curves = np.array(rows["val_accuracy"].tolist())[:, None]
        else:
            curves = 1 - np.array(rows["error"].tolist())[:, None]
        quality = rows["test"].map(np.mean).to_numpy() if "test" in rows else curves[:, 0, -1]
        unordered = rows["labels"][0] if "labels" in rows else ()
        dimensions, columns = {}, []
        for key, values in pd.DataFrame(rows["params"].tolist()).items():
            codes, choices = pd.factorize(values, sort=True, use_na_sentinel=False)
            if len(choices) == 1:
                continue
            if key in unordered or not pd.api.types.is_numeric_dtype(values):
                dimensions[key] = Choices(choices=list(map(str, choices)))
            elif len(choices) <= _MOST_CHOICES:
                dimensions[key] = Choices(choices=list(range(len(choices))))
            else:
                dimensions[key], codes = Range(low=0.0, high=1.0), rankdata(codes) / len(codes)
            columns.append(codes)
        return cls(
            curves=curves,
            quality=quality,
            losses=np.array(rows[_LOSSES].to_numpy().tolist()) if "val_loss" in rows else None,
            seconds=rows["epoch_seconds"].to_numpy(float),
            space=Space(dimensions, {}),
            points=np.array(columns, float).T,
            validation_images=_FOLD_IMAGES if "test" in rows else _SPLIT_IMAGES,
            pretrained="pct_to_freeze" in rows["params"][0],
        )

    def __len__(self) -> int:
        return len(self.quality)

    @property
    def training_seconds(self) -> float:
        """Of an average candidate, trained in full on all folds."""
        return self.seconds.mean() * self.curves[0].size

    def regret(self, row: int) -> float:
        return self.quality.max() - self.quality[row]

    def params(self, row: int) -> Params:
        pairs = zip(self.space.dimensions.items(), self.points[row].tolist(), strict=True)
        return {k: d.choices[int(at)] if isinstance(d, Choices) else at for (k, d), at in pairs}

    def nearest(self, points: np.ndarray, unused: np.ndarray) -> np.ndarray:
        """For each point, the nearest of the `unused` rows."""
        return unused[cdist(self._places(points), self._row_places[unused]).argmin(1)]

    def first_fold(self) -> "Table":
        return replace(self, curves=self.curves[:, :1])

    def with_slow_best(self) -> "Table":
        """The best candidate, slowed to stand at 58% of its final score 40% of the way in.

        SceneScope's ImprovedNet does that: 28.6% at epoch 20 of 50, and 49.0% at the end.
        """
        curves, best, epochs = self.curves.copy(), self.quality.argmax(), self.curves.shape[2]
        shape = np.interp(np.arange(1, epochs + 1) / epochs, [0, 0.4, 1], [0.2, 0.58, 1])
        curves[best] = curves[best, :, -1:] * shape
        if (losses := self.losses) is not None:  # it has the worst of each, until the last epoch
            losses = losses.copy()
            losses[best, :, :-1] = losses[:, :, :-1].max(0)
        return replace(self, curves=curves, losses=losses)

    @cached_property
    def _row_places(self) -> np.ndarray:
        return self._places(self.points)

    def _places(self, points: np.ndarray) -> np.ndarray:
        """Coordinates in which a key's two ends, or two of its unordered values, are 1 apart."""
        columns = []
        for values, each in zip(points.T, self.space.dimensions.values(), strict=True):
            if isinstance(each, Range):
                columns.append(values)
            elif isinstance(each.choices[0], str):
                columns.append(np.eye(len(each.choices))[values.astype(int)] / np.sqrt(2))
            else:
                columns.append(values / (len(each.choices) - 1))
        return np.column_stack(columns)
