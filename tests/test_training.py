import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec
from trainables.jobs import Recorder, Snapshot, TrainJob
from trainables.models.catalogue import parse_options
from trainables.run_job import run_job
from trainables.training import augment, batches, loop
from trainables.training.device import Device, pick_device
from trainables.training.layers import skip_redundant_kernels
from trainables.training.loop import NetworkLearner
from trainables.training.muon import Muon, Stack, orthogonalise
from trainables.training.objective import Objective
from trainables.training.optimizers import Optimizers
from trainables.training.recipe import Recipe
from trainables.training.schedule import rate_factors

CPU = torch.device("cpu")


def trial(images=129, **recipe):
    recipe = Recipe(**{"epochs": 4, "batch_size": 32} | recipe)
    return TrainJob(
        images=load_dataset(DataSpec(name="digits")).entry,
        assets={},
        model=parse_options({"name": "metenet", "blocks": 2, "filters": 8, "hidden": 256}),
        recipe=recipe,
        metric="accuracy",
        seed=0,
        fold=0,
        train=np.arange(images),
        validation=np.arange(1000, 1200),
        epochs=recipe.epochs,
        rung_epochs=(1, 3),
    )


def run(job):
    link = Recorder()
    return run_job(job, link, 1), link


EVERY_AUGMENTATION = {
    "crop": 1,
    "resized_crop": 0.5,
    "rotation": 20,
    "quarter_turns": True,
    "colour_jitter": 0.3,
    "hue_jitter": 0.1,
    "trivial_augment": True,
    "cutout": 2,
    "mixup": 0.2,
    "cutmix": 1,
}
RECIPES = [
    {},
    {"optimizer": "sgd", "lr": 0.05, "nesterov": True, "schedule": "cosine", "weight_decay": 5e-4},
    {"optimizer": "adam", "lr": 0.01, "schedule": "step", "patience": 2, "validate_every": 2},
    {"optimizer": "adamw", "lr": 0.01, "mixup": 0.2, "cutout": 2, "crop": 1, "flip": True},
    {"class_weights": "balanced", "tta": True, "freeze": 0.2, "head_lr_scale": 3},
    {"resized_crop": 0.8, "rotation": 10, "colour_jitter": 0.2, "cutmix": 0.2, "layer_decay": 0.9},
    {"trivial_augment": True, "cutmix": 0.1, "mixup": 0.1, "ema_decay": 0.9},
    {"ema_decay": 0.99, "patience": 2, "validate_every": 2, "freeze": 0.2},
    {"loss": "squared_error", "normalise": "none"},
]


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    """Only there is training bit-identical."""
    monkeypatch.setenv("SWEEP_DEVICE", "cpu")
    pick_device.cache_clear()


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_a_paused_trial_equals_an_uninterrupted_one(recipe):
    whole, heard = run(trial(**recipe))
    epochs, checkpoint = [], None
    for stop in (1, 3, 4):
        run(replace(trial(), seed=9, epochs=1))  # another trial uses the slot in between
        paused, link = run(replace(trial(**recipe), epochs=stop, checkpoint=checkpoint))
        epochs, checkpoint = epochs + link.epochs, paused.checkpoint
        if paused.done:
            break
    assert np.array_equal(paused.logits, whole.logits)
    assert [epoch.metrics for epoch in epochs] == [epoch.metrics for epoch in heard.epochs]


@pytest.mark.parametrize("recipe", RECIPES[:-1], ids=str)
def test_every_recipe_learns(recipe):
    gentle = recipe | {"flip": False, "crop": 0}  # these digits have eight pixels a side
    assert run(trial(900, epochs=8, **gentle))[0].score > 0.7


def test_the_classic_recipe_learns():
    recipe = {"optimizer": "sgd", "lr": 1, "momentum": 0, "loss": "squared_error"}
    job = trial(900, epochs=8, normalise="none", label_smoothing=0, **recipe)
    assert run(replace(job, model=parse_options({"name": "mlp"})))[0].score > 0.7


def test_bf16_learns(monkeypatch):
    monkeypatch.setattr(
        "trainables.learner.pick_device", lambda: Device(CPU, torch.bfloat16, "CPU")
    )
    outcome, _ = run(trial(600))
    assert outcome.device == "CPU, bfloat16"
    assert outcome.score > 0.7


def test_a_snapshot_continues_the_trial(monkeypatch):
    monkeypatch.setattr(loop, "SNAPSHOT_SECONDS", 0)
    whole, link = run(trial())
    snapshot = [message for message in link.messages if isinstance(message, Snapshot)][1]
    continued, link = run(replace(trial(), checkpoint=snapshot.checkpoint))
    assert [epoch.number for epoch in link.epochs] == [3, 4]
    assert np.array_equal(continued.logits, whole.logits)


def test_patience_restores_the_best_weights():
    link = Recorder()
    learner = NetworkLearner(trial(epochs=60, patience=2, schedule="constant", warmup=0), link)
    outcome = learner.fit()
    assert outcome.done and outcome.epochs == outcome.best_epoch + 2 < 60
    assert outcome.score == max(epoch.metrics["val_accuracy"] for epoch in link.epochs)
    assert np.allclose(learner.logits(learner.job.validation), outcome.logits, atol=0.1)


def test_a_batch_larger_than_the_data_trains():
    assert run(trial(20, batch_size=512))[0].epochs == 4


def test_divergence_is_caught_within_the_epoch():
    outcome, link = run(trial(optimizer="sgd", lr=1e30))
    assert (outcome.kind, link.epochs) == ("diverged", [])


def test_frozen_layers_keep_their_weights_and_statistics():
    learner = NetworkLearner(trial(freeze=0.2), Recorder())
    before = copy.deepcopy(learner.model.network.state_dict())
    learner.fit()
    kept = [k for k, value in learner.model.network.state_dict().items() if value.equal(before[k])]
    assert [key for key in kept if key.endswith("weight")] == ["0.weight", "1.weight"]
    assert [key for key in kept if key.endswith("running_mean")] == ["1.running_mean"]
    assert {key for key in before if key.startswith(("0.", "1."))} <= set(kept)


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_the_step_has_static_shapes_and_never_reads_a_value_on_the_host(recipe):
    class Trace(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            shapes = [each.shape for each in arguments if isinstance(each, torch.Tensor)]
            traces[-1].append((operator.__name__, shapes))
            return operator(*arguments, **options or {})

    learner, traces = NetworkLearner(trial(**recipe), Recorder()), []

    def traced(*inputs):
        traces.append([])
        with Trace():
            learner.step(*inputs)

    learner.run_step = traced
    list(learner._steps(0))
    assert len(traces) == 5  # the last has a single image of its own
    assert all(trace == traces[1] for trace in traces[2:])
    assert not [name for name, _ in traces[1] if name.startswith(("_local_scalar", "nonzero"))]


@pytest.mark.parametrize(
    ("recipe", "plain"),
    [
        ({"optimizer": "adam"}, lambda p: torch.optim.Adam(p, 1e-3, weight_decay=0.1)),
        ({"optimizer": "sgd"}, lambda p: torch.optim.SGD(p, 1e-3, 0.9, weight_decay=0.1)),
    ],
)
def test_fused_optimisers_on_channels_last_match_plain_ones(recipe, plain):
    theirs = torch.nn.Conv2d(3, 4, 3)
    ours = copy.deepcopy(theirs).to(memory_format=torch.channels_last)
    optimizers = Optimizers(
        ours, Recipe(weight_decay=0.1, **recipe), Device(CPU, torch.float32, "")
    )
    optimizer = plain(theirs.parameters())
    for images in torch.randn(5, 2, 3, 6, 6):
        optimizers.step(ours(images).square().sum(), torch.tensor(0.5))
        optimizer.zero_grad()
        theirs(images).square().sum().backward()
        optimizer.step()
    assert torch.allclose(ours.weight, theirs.weight, atol=1e-5)


def test_muon_evens_out_the_singular_values():
    matrix = torch.randn(40, 8, generator=torch.manual_seed(0)) * torch.linspace(0.2, 2, 8)
    values = torch.linalg.svdvals(orthogonalise(matrix.T[None], torch.float32))
    assert 0.6 < values.min() <= values.max() < 1.25


@pytest.mark.parametrize(("precision", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.03)])
def test_muon_gives_wide_matrices_the_same_update_through_the_gram_matrix(
    precision, error, monkeypatch
):
    matrices = torch.randn(2, 128, 576, generator=torch.manual_seed(0))
    matrices = torch.linalg.qr(torch.randn(128, 128)).Q / torch.arange(1, 129) @ matrices
    short_cut = orthogonalise(matrices, precision)
    monkeypatch.setattr("trainables.training.muon._LEAST_GRAM_ROWS", 129)
    direct = orthogonalise(matrices, torch.float32)
    assert 0 < (short_cut - direct).norm() < error * direct.norm()


def test_muon_gives_a_padded_stack_the_updates_of_each_weight_alone():
    shapes = [(8, 4, 3, 3), (16, 8, 3, 3), (16, 4, 1, 1), (4, 16, 1, 1)]
    stacked = [torch.randn(shape).to(memory_format=torch.channels_last) for shape in shapes]
    alone = [weight.clone() for weight in stacked]
    for ours, theirs in zip(stacked, alone, strict=True):
        ours.grad = torch.randn_like(ours)
        update = ours.grad.flatten(1)[None]
        wide = update.shape[1] <= update.shape[2]
        update = orthogonalise(update if wide else update.mT, torch.float32)
        theirs -= 0.1 * (update if wide else update.mT).reshape(theirs.shape)
    Stack(stacked).descend(torch.tensor(0.1), torch.float32)
    torch.testing.assert_close(stacked, alone)


def test_muon_skips_a_step_that_overflows_in_fp16_and_unscales_the_others():
    def trained(scales, scaler):
        torch.manual_seed(0)
        layer, images = torch.nn.Conv2d(4, 6, 3, bias=False), torch.randn(2, 4, 5, 5)
        muon = Muon([{"params": [layer.weight], "lr": 0.1, "weight_decay": 0.1}], torch.float32)
        for scale in scales:
            scaler.scale(scale * layer(images).square().sum()).backward()
            scaler.step(muon)
            scaler.update()
            muon.zero_grad()
        return layer.weight, muon.state[layer.weight]["momentum"]

    plain = trained([1, 1], torch.GradScaler("cpu", enabled=False))
    torch.testing.assert_close(trained([1, torch.inf, 1], torch.GradScaler("cpu")), plain)


def test_sparing_idle_work_changes_no_output_and_no_statistic():
    whole = NetworkLearner(trial(), Recorder()).model.network[:6].train()
    spared, images = copy.deepcopy(whole), torch.randn(8, 1, 8, 8)
    with skip_redundant_kernels(spared):
        assert spared[0].bias is None
        torch.testing.assert_close(spared(images), whole(images))
    torch.testing.assert_close(spared.eval()(images), whole.eval()(images))
    assert list(spared.state_dict()) == list(whole.state_dict())


@pytest.mark.parametrize(("bytes_per_second", "sent"), [(1e15, True), (1, False)])
def test_a_checkpoint_is_sent_only_if_that_beats_retraining(monkeypatch, bytes_per_second, sent):
    monkeypatch.setattr(loop, "_CHECKPOINT_BYTES_PER_SECOND", bytes_per_second)
    assert (run(replace(trial(), epochs=1))[0].checkpoint is not None) == sent
    assert run(replace(trial(), keep_weights=True))[0].checkpoint is not None


def test_schedules():
    def rates(**recipe):
        return np.concatenate([rate_factors(Recipe(epochs=10, **recipe), e, 2) for e in range(10)])

    assert rates(schedule="step", warmup=0)[[0, 7, 8, 16]] == pytest.approx([1, 1, 0.7, 0.49])
    assert rates(schedule="linear")[[0, 1, 2, 11, 19]] == pytest.approx([0.5, 1, 1, 0.5, 1 / 18])
    assert rates(schedule="cosine")[[2, 8, 11]] == pytest.approx([1, 0.75, 0.5])
    assert rates(schedule="constant")[2:] == pytest.approx(1)


def test_losses_match_torchs():
    logits, labels = torch.randn(6, 3), torch.tensor([0, 0, 0, 1, 1, 2])

    def ours(labels, share=1.0, **recipe):
        objective = Objective(Recipe(**{"label_smoothing": 0} | recipe), labels.numpy(), 3, CPU)
        return pytest.approx(objective(logits, labels, torch.tensor(share)).item(), rel=1e-5)

    entropy, hot = functional.cross_entropy, functional.one_hot(labels).float()
    assert entropy(logits, labels, label_smoothing=0.1) == ours(labels, label_smoothing=0.1)
    weights = 1 / torch.tensor([3, 2, 1])
    assert entropy(logits, labels, weights) == ours(labels, class_weights="balanced")
    assert entropy(logits, 0.7 * hot + 0.3 * hot.roll(1, 0)) == ours(labels, 0.7, mixup=1)
    assert 1.5 * functional.mse_loss(logits.sigmoid(), hot) == ours(labels, loss="squared_error")
    several = torch.randint(-1, 2, (6, 3))
    expected = functional.binary_cross_entropy_with_logits(logits, several.float(), several >= 0)
    assert expected == ours(several)


@pytest.mark.parametrize("mode", ["reflect", "constant"])
def test_shifts_are_crops_of_the_padded_image(mode):
    image = torch.arange(1, 61, dtype=torch.uint8).view(5, 6, 2)
    mirrored = torch.arange(400) % 2 == 1
    moved = augment.shift_and_flip(image.expand(400, 5, 6, 2), mirrored, 1, mode == "reflect")
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), mode)
    for flip, source in ((False, padded), (True, padded[:, ::-1])):
        crops = {source[y : y + 5, x : x + 6].tobytes() for y in range(3) for x in range(3)}
        assert {each.numpy().tobytes() for each in moved[mirrored == flip]} == crops


def test_cutout_covers_at_most_its_square():
    covered = (augment.cutout(torch.zeros(200, 8, 8, 1, dtype=torch.uint8), 3) > 0).sum((1, 2, 3))
    assert (covered.min(), covered.max()) == (4, 9)


def test_resident_and_streamed_batches_are_the_same():
    images, rows = np.random.default_rng(0).integers(0, 255, (50, 2, 2, 1), np.uint8), np.arange(47)
    for source in (batches.Resident(images, CPU), batches.Mapped(images, CPU, prefetch=True)):
        assert np.array_equal(torch.cat(list(source(rows[::-1].copy(), 10))), images[46::-1])
