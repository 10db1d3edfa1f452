"""The moving average of a model's weights."""

import io
from dataclasses import replace

import numpy as np
import torch

from tests.test_training import _on_the_cpu, trial  # noqa: F401
from trainables.jobs import REFIT, Recorder, Snapshot
from trainables.training import loop
from trainables.training.loop import NetworkLearner


def fitted(job):
    learner = NetworkLearner(job, Recorder())
    return learner, learner.fit()


def joined(weights):
    return torch.cat([each.detach().flatten() for each in weights])


def test_the_result_is_the_average_of_an_unchanged_training():
    plain = NetworkLearner(trial(), Recorder())
    weights = list(plain.model.parameters())
    expected, history = joined(weights), []
    plain.run_step = lambda *inputs: (plain.step(*inputs), history.append(joined(weights)))
    plain.fit()
    for step, current in enumerate(history, 1):
        decay = min(0.6, (1 + step) / (10 + step))
        expected = decay * expected + (1 - decay) * current
    averaged, _ = fitted(trial(ema_decay=0.6))
    torch.testing.assert_close(joined(averaged.model.parameters()), expected, atol=1e-4, rtol=0)
    assert (expected - history[-1]).abs().max() > 1e-3


def test_batch_norm_has_the_statistics_of_the_average_unless_it_is_frozen():
    learner, _ = fitted(trial(128, ema_decay=0.9, freeze=0.2, schedule="constant"))
    network = learner.model.eval().network
    frozen, first = [i for i, layer in enumerate(network) if hasattr(layer, "running_mean")][:2]
    images = learner.model.prepare(torch.from_numpy(learner.dataset.images[np.arange(128)]))
    variance, mean = torch.var_mean(network[:first](images), (0, 2, 3))
    torch.testing.assert_close(network[first].running_mean, mean, atol=0.01, rtol=0.01)
    torch.testing.assert_close(network[first].running_var, variance, atol=0, rtol=0.03)
    assert not network[frozen].running_mean.any()


def test_the_checkpoint_holds_the_weights_that_were_validated():
    job = replace(trial(ema_decay=0.9), keep_weights=True)
    _, result = fitted(job)
    restored, _ = fitted(replace(job, checkpoint=result.checkpoint))
    assert np.allclose(restored.logits(job.validation), result.logits, atol=0.05)


def test_a_refit_that_ends_early_gives_the_average_too():
    job = replace(trial(ema_decay=0.9), fold=REFIT, epochs=3, keep_weights=True)
    validated, _ = fitted(job)
    _, result = fitted(replace(job, validation=np.empty(0, int)))
    restored = NetworkLearner(replace(job, checkpoint=result.checkpoint), Recorder())
    assert np.array_equal(restored.logits(job.validation), validated.logits(job.validation))


def test_snapshots_between_validations_change_nothing(monkeypatch):
    job = trial(ema_decay=0.9, validate_every=4)
    _, whole = fitted(job)
    monkeypatch.setattr(loop, "SNAPSHOT_SECONDS", 0)
    learner, watched = fitted(job)
    snapshot = [each for each in learner.link.messages if isinstance(each, Snapshot)][1]
    _, continued = fitted(replace(job, checkpoint=snapshot.checkpoint))
    assert np.array_equal(whole.logits, watched.logits)
    assert np.array_equal(whole.logits, continued.logits)


def test_a_checkpoint_without_an_average_continues():
    state = torch.load(io.BytesIO(fitted(replace(trial(), epochs=1))[1].checkpoint))
    del state["trained_weights"]
    torch.save(state, stored := io.BytesIO())
    _, continued = fitted(replace(trial(), checkpoint=stored.getvalue()))
    assert np.array_equal(continued.logits, fitted(trial())[1].logits)
