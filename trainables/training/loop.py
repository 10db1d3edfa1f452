"""The one training loop."""

import io
import math
import random as python_random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch

from trainables.jobs import (
    REFIT,
    RUSHED,
    Cancelled,
    Epoch,
    Link,
    ProbeResult,
    RushedResult,
    Snapshot,
    TrainJob,
    TrainResult,
    split_fold,
)
from trainables.learner import DivergedError, Learner
from trainables.metrics import merit
from trainables.models.classifier import (
    Classifier,
    build_classifier,
    channels_last,
    count_parameters,
)
from trainables.stacking import stacked
from trainables.training.activations import shared_activations
from trainables.training.averaging import WeightAverage, statistics_rows
from trainables.training.batches import batches_for
from trainables.training.footprint import estimate_footprint
from trainables.training.graphs import EAGER_STEPS, maybe_graphed
from trainables.training.layers import freeze, raise_batch_norm_momentum, skip_redundant_kernels
from trainables.training.mixing import draw_patches
from trainables.training.objective import Objective
from trainables.training.optimizers import Optimizers
from trainables.training.schedule import SqueezedSchedule, rate_factors
from trainables.training.stand_ins import stand_ins
from trainables.training.step import Step
from trainables.training.user_functions import user_functions
from trainables.training.winograd import use_winograd

SNAPSHOT_SECONDS = 45  # the most work that a crash may cost, beyond the epoch under way
_STATISTICS_PIXELS = 2**19  # sampled for the mean and spread of the training images
_PROBE_SECONDS = 0.1
_LEAST_RUSH_SECONDS = 2  # of training, even if the deadline has passed
_STEPS_AHEAD = 4  # that a GPU may have queued while the clock decides
_CHECKPOINT_BYTES_PER_SECOND = 2e8  # to send a checkpoint to the controller and write it
_PROMOTED_SHARE = 1 / 3  # of paused trials; only the promoted ones use their checkpoints
_INFERENCE_PIXELS = 2**21  # in one batch on a GPU, unless a training batch has more


@dataclass
class TrainState:
    """The epochs trained, and the trial's score: the best with patience, or else the latest."""

    epochs: int = 0
    best_epoch: int = 0
    score: float = math.nan
    loss: float = math.nan
    stale: int = 0  # validations since the best


class NetworkLearner(Learner):
    def __init__(self, job: TrainJob, link: Link) -> None:
        super().__init__(job, link)
        self.created = self.saved = time.monotonic()
        if self.device.cuda:  # so that a trial which is trained again gives the same scores
            torch.backends.cudnn.deterministic = True
        self.recipe = recipe = job.recipe
        self.batch_size = min(recipe.batch_size, len(job.train))
        self.steps = math.ceil(len(job.train) / self.batch_size)
        shape, memory = self.dataset.shape, self.device.memory / link.neighbours
        footprint = estimate_footprint(job.model, recipe, shape, self.device)
        footprint.require(self.batch_size, memory)
        self.batches = batches_for(self.dataset, self.device, link.neighbours)

        # Which images are mirrored in the odd epochs; the others are in the even ones.
        self.mirrored_first = self._reseed(0).random(len(job.train)) < 0.5
        self.model = build_classifier(job.model, shape, self.assets, self.views)
        channels_last(self.model.to(self.device.where))
        if self.device.where.type == "cpu" and self.device.precision == torch.float32:
            use_winograd(self.model.network)
        self.frozen = freeze(self.model.network, recipe.freeze)
        self.activations = shared_activations(job, self.model, self.dataset, self.device, link)
        self.inputs = self.activations or self.batches
        self.forward = self.activations.top if self.activations else self.model
        if job.model.origin == "scratch":
            raise_batch_norm_momentum(self.model.network, self.steps)
        self.optimizers = Optimizers(self.model.network, recipe, self.device)
        labels, classes = self.dataset.labels[job.train], len(self.dataset.classes)
        own = user_functions(recipe, self.assets)
        objective = Objective(recipe, labels, classes, self.device.where, own.get("loss"))
        self.step = Step(
            self.forward, recipe, objective, self.optimizers, self.device, own.get("augment")
        )
        # Not a method, whose cycle would keep the trial's memory until a garbage collection.
        sample = partial(self.batches, statistics_rows(job.train, self.batch_size), self.batch_size)
        self.average = WeightAverage(self.model, recipe.ema_decay, sample, self.device)
        has_memory = footprint.total(self.batch_size) < memory / 2
        self.run_step = maybe_graphed(self.step, job.model, has_memory, link)
        self.untimed_steps = EAGER_STEPS + 1 if self.device.cuda else 0  # while the GPU warms up
        self.epoch_seconds = math.inf

        self.progress = TrainState()
        self.best_weights: dict[str, torch.Tensor] | None = None
        self.best_logits: np.ndarray | None = None
        if job.checkpoint is None:
            self._normalise()
        else:
            self._restore(job.checkpoint)

    def fit(self) -> TrainResult:
        try:
            while self._has_work():
                self._epoch()
                if self._has_work():
                    self._snapshot_if_due()
        except Cancelled:
            if self.job.keep_weights and self.job.fold == 0:  # a deadline may want it rushed
                self.link.send(Snapshot(self._checkpoint(), mid_epoch=True))
            raise
        self.average.apply()
        done = self._done()
        if done and self.best_weights is not None:
            self.model.load_state_dict(self.best_weights)
            self.best_weights = None
        return self._result(done)

    def rush(self) -> RushedResult:
        job, progress, epochs = self.job, self.progress, float(self.progress.epochs)
        assert job.rush is not None
        if self.activations:
            self.activations.prepare()
        predicting = job.rush.images * self._inference_seconds()
        started = time.monotonic()
        worked, limit = self.device.clock(), self.created + job.rush.seconds
        soonest = started + _LEAST_RUSH_SECONDS
        schedule = SqueezedSchedule(self.recipe, self.steps, progress.epochs, soonest)
        while not self._done() and not schedule.over:
            for number, done in enumerate(self._steps(progress.epochs, schedule.next_factor)):
                self.link.heartbeat(epochs := progress.epochs + done)
                if number % _STEPS_AHEAD == 0:
                    # Other processes will slow the predictions as much as they have these steps.
                    busy = max(self.device.clock() - worked, 1e-9)
                    slowdown = (time.monotonic() - started) / busy
                    schedule.ends = max(limit - slowdown * predicting, soonest)
                if schedule.over:
                    break
            progress.epochs = int(epochs)
            if not schedule.over:
                self._snapshot_if_due()
        seconds = time.monotonic() - started
        progress.score, progress.loss = -merit(job.metric, math.inf), math.inf  # for `patience`
        self.job = replace(job, validation=job.validation[:: job.stride])
        self._validate()
        return RushedResult(self._result(done=True), epochs, seconds)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return self._infer(rows, nullcontext())

    def classifier(self) -> Classifier:
        return self.model.eval()

    def pace(self) -> ProbeResult:
        if self.activations:
            self.activations.cached = False
        steps, seconds, timed = chain.from_iterable(map(self._steps, repeat(0))), 0.0, 0
        for _ in range(self.untimed_steps or 1):  # the first allocates and picks kernels
            next(steps)
        self.device.synchronize()
        started = time.monotonic()
        while seconds < _PROBE_SECONDS:
            # On a GPU, time ever longer bursts: a sync after each step would leave it idle.
            burst = 1 + timed // 2 if self.device.cuda else 1
            for _ in range(burst):
                next(steps)
            self.device.synchronize()
            seconds, timed = time.monotonic() - started, timed + burst
        # Validating an image takes about a third of the work of training on it.
        batches = self.steps + len(self.job.validation) / self.batch_size / 3
        weights = 4 * count_parameters(self.model)  # bytes; an optimiser keeps up to two more
        start_up = started - self.created if self.device.cuda else 0
        activations, shared = self.activations, ProbeResult(0, 0)
        return replace(
            activations.outputs.pace(self.job.development) if activations else shared,
            epoch_seconds=batches * seconds / timed,
            checkpoint_bytes=3 * weights,
            predicting_seconds=self._inference_seconds(),
            trial_seconds=start_up,
        )

    def _inference_seconds(self) -> float:
        """For one image, from a few, as a probe must be quick."""
        rows = self.job.train[
            : self.batch_size if self.device.cuda else max(self.batch_size // 8, 4)
        ]
        self.logits(rows)  # picks the kernels
        started = self.device.clock()
        self.logits(rows)
        return (self.device.clock() - started) / len(rows)

    def _snapshot_if_due(self) -> None:
        if time.monotonic() - self.saved > SNAPSHOT_SECONDS:
            self.link.send(Snapshot(self._checkpoint()))
            self.saved = time.monotonic()

    def _result(self, done: bool) -> TrainResult:
        progress = self.progress
        return TrainResult(
            epochs=progress.epochs,
            score=progress.score,
            loss=progress.loss,
            best_epoch=progress.best_epoch,
            done=done,
            parameters=count_parameters(self.model),
            device=self.device.describe(),
            logits=self.best_logits if done else None,
            checkpoint=self._checkpoint() if self._needs_checkpoint() else None,
        )

    def _needs_checkpoint(self) -> bool:
        """Whether to return a checkpoint.

        A paused trial without one trains again from the start if it is promoted, so it gets one
        only if sending it takes less time than the expected retraining.
        """
        if self._done() or self.job.fold in (REFIT, RUSHED):
            return self.job.keep_weights
        weights = sum(t.nbytes for t in (*self.model.state_dict().values(), *self.average.spare))
        sending = (weights + self.optimizers.state_bytes()) / _CHECKPOINT_BYTES_PER_SECOND
        return sending < _PROMOTED_SHARE * self.progress.epochs * self.epoch_seconds

    def _done(self) -> bool:
        progress = self.progress
        return progress.epochs >= self.recipe.epochs or progress.stale == self.recipe.patience

    def _has_work(self) -> bool:
        return self.progress.epochs < self.job.epochs and not self._done()

    def _epoch(self) -> None:
        progress = self.progress
        if self.activations:
            self.activations.prepare()  # which is no part of an epoch's time
        loss, accuracy, seconds = self._train_epoch()
        started = time.perf_counter()
        if not math.isfinite(loss):
            raise DivergedError(f"the training loss was {loss} in epoch {progress.epochs + 1}")
        rate = self.recipe.lr * rate_factors(self.recipe, progress.epochs, self.steps).mean()
        metrics = {"train_loss": loss, "train_accuracy": accuracy, "lr": float(rate)}
        progress.epochs += 1
        due = progress.epochs % self.recipe.validate_every == 0
        ends_rung = progress.epochs in (*self.job.rung_epochs, self.recipe.epochs)
        if len(self.job.validation) and (due or ends_rung):
            metrics |= {f"val_{name}": value for name, value in self._validate().items()}
        self.epoch_seconds = seconds + time.perf_counter() - started
        self.link.send(Epoch(progress.epochs, self.epoch_seconds, metrics))

    def _train_epoch(self) -> tuple[float, float, float]:
        """The epoch's mean loss, mean accuracy and seconds, the last corrected for GPU warm-up."""
        started, untimed, epoch = time.perf_counter(), 0.0, self.progress.epochs
        for done in self._steps(epoch):
            self.link.heartbeat(epoch + done)
            self.untimed_steps -= 1
            if self.untimed_steps == 0 and done < 1:
                self.device.synchronize()
                started, untimed = time.perf_counter(), done
        loss, accuracy = (self.step.totals / self.steps).tolist()  # the only GPU sync after warm-up
        return loss, accuracy, (time.perf_counter() - started) / (1 - untimed)

    def _steps(self, epoch: int, factor: Callable[[], float] | None = None) -> Iterator[float]:
        """Train one epoch, yielding the share done after each step.

        `factor` gives each step's multiple of the peak rate, in place of the recipe's schedule.
        """
        recipe, train, steps = self.recipe, self.job.train, self.steps
        random = self._reseed(epoch + 1)
        # The last batch is filled up from the first, so that every batch has one shape.
        order = np.resize(random.permutation(len(train)), (steps, self.batch_size))
        mirrored = (self.mirrored_first[order] ^ bool(epoch % 2)) & recipe.flip
        shares = random.beta(recipe.mixup, recipe.mixup, steps) if recipe.mixup else np.ones(steps)
        scalars = np.stack([rate_factors(recipe, epoch, steps), shares.clip(1 - shares)], 1)
        patches = draw_patches(recipe, random, order.shape)
        arrays = (self.dataset.labels[train[order]], mirrored, patches, scalars.astype(np.float32))
        tensors = [torch.from_numpy(array).to(self.device.where) for array in arrays]

        self.average.start_training()
        self.model.train()
        for layer in self.frozen:
            layer.eval()
        self.step.totals.zero_()
        pixels = self.inputs(train[order].ravel(), self.batch_size)
        with ExitStack() as shortcuts:
            if self.job.model.built_in:
                shortcuts.enter_context(skip_redundant_kernels(self.model))
                shortcuts.enter_context(stand_ins(self.model, self.device))
            for number, inputs in enumerate(zip(pixels, *tensors, strict=True), 1):
                if factor is not None:
                    inputs[-1][0] = factor()
                self.run_step(*inputs)
                self.average.update(epoch * steps + number)
                yield number / steps

    def _validate(self) -> dict[str, float]:
        self.average.apply()
        logits = self._infer(self.job.validation, self.device.autocast())
        scores, progress, metric = self.validate(logits), self.progress, self.job.metric
        rank = (merit(metric, scores[metric]), -scores["loss"])
        has_patience = self.recipe.patience is not None
        if has_patience and rank <= (merit(metric, progress.score), -progress.loss):
            progress.stale += 1
            return scores
        progress.best_epoch, progress.stale = progress.epochs, 0
        progress.score, progress.loss, self.best_logits = scores[metric], scores["loss"], logits
        if has_patience:
            self.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}
        return scores

    @torch.no_grad()
    def _infer(self, rows: np.ndarray, precision: Any) -> np.ndarray:
        self.model.eval()
        size = min(self.batch_size, 128)  # a CPU is fastest while the activations fit its caches
        if self.device.cuda:
            pixels = math.prod(self.model.preprocessing.size or self.dataset.shape.size)
            size = max(self.batch_size, min(_INFERENCE_PIXELS // pixels, 8 * self.batch_size))

        def outputs() -> Iterator[list[torch.Tensor]]:
            for inputs in self.inputs(rows, size):
                yield [self.forward(inputs)]
                self.link.heartbeat(self.progress.epochs)

        with precision:
            return stacked(len(rows), outputs())[0]

    def _reseed(self, epoch: int) -> np.random.Generator:
        """Seed torch and a generator from (seed, fold, epoch), so that a pause changes nothing."""
        random = np.random.default_rng([self.job.seed, 1 + split_fold(self.job.fold), epoch])
        torch.manual_seed(seed := int(random.integers(2**63)))
        python_random.seed(seed)  # the user's code may draw from these two
        np.random.seed(seed % 2**32)
        return random

    def _normalise(self) -> None:
        """Set the model's input mean and std from a sample of the training images."""
        if self.recipe.normalise == "none" or self.model.preprocessing.mean is not None:
            return
        shape, train = self.dataset.shape, self.job.train
        count = max(_STATISTICS_PIXELS // math.prod(shape.size), 64)
        sample = self.dataset.images[train[:: max(len(train) // count, 1)]]
        pixels = torch.from_numpy(sample).flatten(0, 2).T.contiguous().float()
        self.model.mean.copy_(pixels.mean(1))
        if self.recipe.normalise == "standardise":
            self.model.std.copy_(pixels.std(1).clamp(1))

    def _checkpoint(self) -> bytes:
        self.average.apply()
        state = {
            "standing": asdict(self.progress),  # the key in stored checkpoints
            "model": self.model.state_dict(),
            "optimizers": None if self._done() else self.optimizers.state_dict(),
            "trained_weights": None if self._done() else self.average.spare,
            "best_weights": self.best_weights,
            "best_logits": None if self.best_logits is None else torch.from_numpy(self.best_logits),
        }
        buffer = io.BytesIO()
        torch.save(state, buffer)
        return buffer.getvalue()

    def _restore(self, checkpoint: bytes) -> None:
        state = torch.load(io.BytesIO(checkpoint), self.device.where, weights_only=True)
        self.progress = TrainState(**state["standing"])
        self.model.load_state_dict(state["model"])
        if state["optimizers"] is not None:
            self.optimizers.load_state_dict(state["optimizers"])
        self.average.restore(state.get("trained_weights"))  # 0.2.0 stored none
        self.best_weights = state["best_weights"]
        if state["best_logits"] is not None:
            self.best_logits = state["best_logits"].cpu().numpy()
