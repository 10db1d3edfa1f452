"""The sizes that reference networks run at, and what version 0.2 stored with other ones."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from orchestrator import api
from tests.studies import invent_weights, write_arrays, write_study
from trainables import cache
from trainables.data.dataset import Shape
from trainables.errors import InputError
from trainables.inference.predictor import Predictor
from trainables.models import weights
from trainables.models.catalogue import parse_options
from trainables.models.classifier import build_classifier
from trainables.models.reference import create, load_weights
from trainables.models.zero_init import zero_init

DINO = "timm/vit_small_patch14_dinov2.lvd142m"  # patches of 14, trained at 518
VIT = "timm/test_vit"  # patches of 16, trained at 160
MIXER = "timm/mixer_b16_224"  # its weights fit only 224


def size_of(name, images, **options):
    """The size that is chosen, after checking that the model runs at it."""
    with torch.device("meta"), zero_init(), torch.no_grad():
        model = build_classifier(parse_options({"name": name, **options}), Shape(3, 5, images), {})
        assert model.eval()(torch.zeros(2, *images, 3)).shape == (2, 5)
    return model.preprocessing.size


@pytest.mark.parametrize(
    ("name", "images", "asked", "size"),
    [
        (DINO, (300, 300), 224, (224, 224)),
        (DINO, (128, 128), None, (126, 126)),
        (DINO, (32, 32), None, (224, 224)),
        (DINO, (32, 32), "native", (518, 518)),
        (VIT, (32, 32), None, (160, 160)),
        (VIT, (32, 32), [96, 208], (96, 208)),
        (VIT, (32, 32), [100, 60], (96, 64)),
        (VIT, (100, 400), 128, (64, 256)),
        ("resnet18", (100, 400), 150, (75, 300)),
        ("resnet18", (100, 400), [70, 90], (70, 90)),
        ("resnet18", (20, 80), None, (112, 448)),
        ("resnet18", (80, 1000), None, (80, 1000)),
        ("alexnet", (29, 35), 64, (64, 70)),
        ("timm/test_resnet", (100, 150), None, (100, 150)),
        ("timm/test_convnext", (100, 150), None, (96, 160)),
        ("timm/swin_tiny_patch4_window7_224", (100, 150), None, (96, 160)),
        ("timm/deit_tiny_distilled_patch16_224", (100, 150), None, (96, 144)),
        ("timm/pit_ti_224", (100, 150), None, (96, 160)),
        (MIXER, (128, 128), None, (224, 224)),
    ],
)
def test_the_size_that_a_model_runs_at(name, images, asked, size):
    assert size_of(name, images, input_size=asked) == size


def test_weights_that_fit_one_size_refuse_another():
    with pytest.raises(InputError, match=r"cannot take images of \[128, 128\].*\[224, 224\]"):
        size_of(MIXER, (64, 64), input_size=128)
    assert size_of(MIXER, (64, 64), input_size=128, pretrained=False) == (128, 128)


@pytest.mark.parametrize("size", [(64, 96), (80, 320)], ids=["fewer patches", "as many"])
def test_position_embeddings_are_resampled(size):
    folder = cache.path(weights.fetch_weights(invent_weights(VIT)))
    network, stored = create(VIT, Shape(3, 2, size), size, True), load_file(folder / weights.FILE)
    load_weights(network, folder, with_head=True)
    grid = [side // 16 for side in size]
    positions = timm.layers.resample_abs_pos_embed(stored["pos_embed"], grid, [10, 10])
    torch.testing.assert_close(dict(network.state_dict()), stored | {"pos_embed": positions})


def test_only_the_last_layer_of_a_head_starts_anew():
    options = parse_options({"name": invent_weights("timm/levit_128s")})
    folder = cache.path(options.fetch_assets()["weights"])
    built = build_classifier(options, Shape(3, 7, (224, 224)), {"weights": folder}).network
    now, stored = built.state_dict(), load_file(folder / weights.FILE)
    new = {name for name in now if not torch.equal(now[name], stored[name])}
    assert new == {f"{h}.linear.{p}" for h in ("head", "head_dist") for p in ("weight", "bias")}
    assert now["head.linear.weight"].std() == pytest.approx(1e-3, rel=0.1)


@pytest.mark.parametrize(
    ("name", "images", "asked", "size"),
    [
        (VIT, (96, 128), None, (160, 160)),
        ("timm/test_resnet", (20, 80), 48, (48, 48)),
        ("timm/test_resnet", (20, 80), None, (160, 160)),
        ("timm/test_convnext", (20, 80), 100, (100, 100)),
        ("timm/test_convnext", (100, 150), None, (100, 150)),
    ],
)
def test_a_card_of_format_1_predicts_as_it_did(tmp_path, name, images, asked, size):
    network = timm.create_model(name.removeprefix("timm/"), num_classes=3).eval()
    state = {f"network.{key}": value for key, value in network.state_dict().items()}
    scaling = {"mean": torch.zeros(3), "std": torch.full((3,), 255.0)}
    save_file(state | scaling, tmp_path / "weights.safetensors")
    card = {
        "model": {"name": name, "input_size": asked, "pretrained": True},
        "shape": {"channels": 3, "classes": 3, "size": images},
        "views": "plain",
        "classes": ["a", "b", "c"],
        "calibration": {"scale": [1.0] * 3, "offset": [0.0] * 3, "multilabel": False},
        "format": 1,
    }
    (tmp_path / "card.json").write_text(json.dumps(card))
    pixels = np.random.default_rng(0).integers(0, 256, (2, *images, 3), np.uint8)
    scaled = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    resized = functional.interpolate(scaled, size, mode=network.pretrained_cfg["interpolation"])
    expected = network(resized).softmax(1).detach()
    predictor = Predictor.load(tmp_path)
    assert predictor.classifier.preprocessing.size == size
    np.testing.assert_allclose(predictor.probabilities(pixels), expected, atol=1e-5)

    (tmp_path / "card.json").write_text(json.dumps(card | {"format": 3}))
    with pytest.raises(InputError, match="a later version"):
        Predictor.load(tmp_path)


def test_a_sweep_of_version_0_2_goes_on_at_its_size(jobs, workspace):
    model = {"name": VIT, "pretrained": False}
    common = {"data": {"path": write_arrays(count=30), "folds": 2}, "train": {"epochs": 1}}
    api.run(write_study(model=model | {"legacy_size": True}, **common), candidates=1)
    (file,) = Path("sweeps").rglob("ledger.db")
    with closing(sqlite3.connect(file)) as ledger, ledger:  # as that version wrote its header
        (text,) = ledger.execute("SELECT data FROM events WHERE kind = 'created'").fetchone()
        header = json.loads(text)
        del header["study"]["model"]["legacy_size"]
        header["given"].remove("model.legacy_size")
        ledger.execute("UPDATE events SET data = ? WHERE kind = 'created'", [json.dumps(header)])

    jobs.clear()
    assert api.run(write_study(model=model, **common), candidates=2).succeeded
    assert {job.model.input_size for job in jobs if hasattr(job, "model")} == {"native"}
    assert api.load_winner("tiny").classifier.preprocessing.size == (160, 160)
    api.run(write_study("new", model=model, **common), candidates=1)
    assert api.load_winner("new").classifier.preprocessing.size == (64, 64)
