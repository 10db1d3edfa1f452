"""How the candidates stand, judged by more than one noisy score.

It decides who is promoted and what is proposed. The winner is chosen by the metric alone.
"""

import math
from functools import cached_property

import numpy as np

from orchestrator.scores.ranks import normal_scores
from orchestrator.state.search_state import RungScore, SearchState
from trainables.training.recipe import AUGMENTATIONS, MIXING

# Candidates that differ in one of these have losses on different scales.
_LOSS_KEYS = {f"train.{key}" for key in ("loss", "label_smoothing", "class_weights", *MIXING)}
_AUGMENTATION_KEYS = {f"train.{key}" for key in AUGMENTATIONS}  # likewise, for the training loss
# Standard errors of score that a lead of one standard deviation in the training loss is worth.
_TRAINING_WEIGHT = 10  # after one epoch; 1.9 after three, and 0.4 after nine


class Standings:
    """Of a state as it is now. It is outdated once a candidate gains a score or fails."""

    def __init__(self, state: SearchState) -> None:
        self.state, self.version = state, _version(state)
        self._orders: dict[int, dict[int, float]] = {}

    def outdated(self, state: SearchState) -> bool:
        return state is not self.state or _version(state) != self.version

    def at(self, rung: int) -> dict[int, float]:
        """The adjusted score of each candidate that has completed the rung, best first."""
        if rung not in self._orders:
            ranked = self.state.ranked[rung]
            scores = np.array([each.score for each in ranked])
            if len(ranked) > 1 and rung < self.state.top:
                scores += self.standard_error(scores[0], rung) * self._lead_in_losses(rung)
            order = np.argsort(-scores, kind="stable")
            self._orders[rung] = {ranked[i].number: float(scores[i]) for i in order}
        return self._orders[rung]

    @cached_property
    def merits(self) -> dict[int, float]:
        """One value for each candidate, from all its rungs, spread as a standard normal is.

        The first rung's order hands out the values. The candidates on each higher rung then swap
        theirs to suit their order there, so one gains by beating others, not by a promotion itself.
        """
        first = self.at(0)
        merits = dict(zip(first, normal_scores(np.array([*first.values()])).tolist(), strict=True))
        for rung in range(1, len(self.state.rungs)):
            values = sorted((merits[number] for number in self.at(rung)), reverse=True)
            merits.update(zip(self.at(rung), values, strict=True))
        return merits

    def standard_error(self, score: float, rung: int) -> float:
        """Of a score, from the number of images that it is worth.

        It also stands for that of a difference, as two candidates make mostly the same mistakes.
        """
        images = self.state.validation_size * self.state.rungs[rung].folds
        if score < 0:  # a loss
            return math.sqrt(max(-score, 1 / images) / images)
        share = (score * images + 2) / (images + 4)  # Agresti and Coull: 50 of 50 is no certainty
        return math.sqrt(share * (1 - share) / images)

    def _lead_in_losses(self, rung: int) -> np.ndarray:
        """By how many standard errors each candidate's losses raise its score.

        Losses are less noisy than a score, but are not what is searched, so their say shrinks with
        the score's noise. Early on, validation catches the weights at their peak learning rate, and
        says little. The training loss is then measured on images that are new to the model, or
        nearly; later it would reward overfitting, and the validation loss takes over.
        """
        state, ranked = self.state, self.state.ranked[rung]
        training = np.array([self._training_loss(each, rung) for each in ranked])
        searched = state.candidates[0].params.keys()
        if np.isnan(training).any() or _LOSS_KEYS & searched:
            return np.zeros(len(ranked))
        epochs = state.rungs[rung].epochs
        losses = np.array([each.loss for each in ranked])
        middle = float(np.median(losses))
        lead = ((middle - losses) / self.standard_error(-middle, rung)).clip(-1, 1)
        lead *= epochs / state.rungs[-1].epochs
        if rung < state.first_full and state.from_scratch and not _AUGMENTATION_KEYS & searched:
            lead -= _TRAINING_WEIGHT / epochs**1.5 * normal_scores(training)
        return lead

    def _training_loss(self, score: RungScore, rung: int) -> float:
        """NaN for a model that is not trained by epochs."""
        curve = self.state.candidates[score.number].trial(0).curve[: self.state.rungs[rung].epochs]
        return curve[-1].metrics.get("train_loss", math.nan) if curve else math.nan


def _version(state: SearchState) -> tuple[int, ...]:
    return state.results, *map(len, state.ranked)
