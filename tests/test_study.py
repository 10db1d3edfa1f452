import json
from pathlib import Path

import jsonschema
import pytest

from orchestrator.study import reference
from orchestrator.study.files import read_study, shipped_studies
from orchestrator.study.loading import Loader
from orchestrator.study.merging import parse_overrides
from trainables.errors import InputError

ROOT = Path(__file__).parent.parent
BASE = "data: {name: digits}\nmodel: {name: metenet}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *assignments, loader=Loader()):  # noqa: B008
        file = tmp_path / "mine.yaml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return {s.name: s.study for s in loader.load(file, None, parse_overrides(assignments))}

    return load


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (BASE + "trian: {}", "unknown key 'trian'. Did you mean 'train'?"),
        (BASE + "train: {epoch: 3}", "train: unknown key 'epoch'. Did you mean 'epochs'?"),
        (BASE.replace("metenet", "features") + "train: {epoch: 3}", "unknown key 'epoch'"),
        (BASE + "published: {source: a, scores: {f1: 86.5}}", "scores.f1: write a fraction"),
        (BASE + "search: {metrik: f1}", "search: unknown key 'metrik'. Did you mean 'metric'?"),
        (BASE + "search: {metric: acuracy}", "Did you mean 'accuracy'?"),
        (BASE.replace("metenet", "metnet"), "model.name: unknown model 'metnet'. Did you mean 'me"),
        (BASE.replace("digits", "cifar-10"), "data: unknown data set 'cifar-10'. Did you mean"),
        (BASE + "train: {lr: {low: 1, high: 0.1}}", "train.lr: low (1) is above high (0.1)"),
        (BASE + "train: {lr: {low: 0, high: 1, log: true}}", "train.lr: a log range must start"),
        (BASE + "train: {lr: {low: 1, high: 2, default: 3}}", "train.lr: default (3) is outside"),
        (BASE + "train: {lr: {low: 1, hihg: 2}}", "Did you mean 'high'?"),
        (BASE + "train: {lr: {choices: [1, 2], default: 3}}", "not among the choices"),
        (BASE + "train: {lr: {low: -1, high: 1}}", "train.lr: should be greater than 0"),
        (BASE + "train: {lr: .nan}", "train.lr: should be a finite number"),
        (BASE + "train: {batch_size: [64, 128]}", "write {choices: [64, 128]}"),
        (BASE + "train: {epochs: {low: 1, high: 3}}", "train.epochs: this cannot be searched"),
        (BASE + "train: {lr: {low: 0.1, high: 1}}\nsearch: {sampler: grid}", "needs a `step`"),
        (BASE + "train:\n  lr: 1\n  lr: 2", 'line 5: found duplicate key "lr"'),
        (BASE + "train:\n\tlr: 1", "indent with spaces"),
        (BASE + "train: 3", "train: should be a valid dictionary"),
        (BASE + "variants: {a: {train: {lr: no}}}", "variant a: train.lr:"),
        (BASE + "variants: {a/b: {}}", "cannot be a name"),
        (BASE + "from: mine", "in a circle"),
        (BASE + "description: !!python/object/apply:os.getcwd []", "line 3"),
        ("model: {name: metenet}", "data: this section is required"),
        ("data: {name: digits, test: 20}\nmodel: mlp", "data.test: should be less than 1"),
        ("", "a study is a mapping"),
        pytest.param("a: " + "[" * 50_000, "nested at most", id="deep"),
        pytest.param("#" * 100_001, "at most 100,000 bytes", id="large"),
        ("a: &a [*a]", "nested at most"),
        (b"description: caf\xe9", "Save it as UTF-8"),
    ],
)
def test_mistakes_name_the_file_the_key_and_the_way_out(load, text, says):
    with pytest.raises(InputError) as caught:
        load(text)
    assert "mine.yaml" in str(caught.value)
    assert says in str(caught.value)


def test_aliases_cannot_blow_up(load):
    lines = ["a0: &a0 [0]"] + [f"a{n}: &a{n} [{f'*a{n - 1},' * 20}]" for n in range(1, 9)]
    with pytest.raises(InputError, match="at most 20,000 values"):
        load("\n".join(lines))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(load, encoding):
    text = BASE + "description: café\ntrain:\n  lr: 1e-3\n"
    assert load(text.replace("\n", "\r\n").encode(encoding)) == load(text)
    assert load(text)["mine"].train["lr"] == 0.001


def test_ranges_take_their_keys_type_and_a_default(load):
    text = BASE + "train: {mixup: {low: 0, high: 1}, batch_size: {low: 2, high: 8.0}}"
    space = load(text)["mine"].space
    assert not space.dimensions["train.mixup"].whole
    assert space.dimensions["train.batch_size"].whole
    assert space.defaults() == {"train.batch_size": 5, "train.mixup": 0}


def test_a_value_that_cannot_matter_is_not_searched(load):
    assert load(BASE + "train: {momentum: {low: 0, high: 0.9}}")["mine"].space.size == 1


def test_variants_and_overrides(load):
    text = """
data: {name: cifar10, folds: 3, size: 16}
model: {name: metenet, filters: 8}
train: {lr: {low: 0.001, high: 0.1, log: true}, epochs: 4}
variants:
  same:
  range: {train: {lr: {low: 0.2, high: 0.3}}}
  other: {model: mlp, data: {name: mnist}}
"""
    same, ranged, other = load(text, "train.epochs=2", "train.lr.high=0.5").values()
    assert same.train["lr"] == {"low": 0.001, "high": 0.5, "log": True, "default": 0.002}
    assert ranged.train["lr"] == {"low": 0.2, "high": 0.5, "default": 0.35}
    assert other.model == {"name": "mlp", "hidden": 128}
    assert (other.data.name, other.data.folds, other.data.size) == ("mnist", 3, None)
    assert same.epochs == other.epochs == 2


def test_from_takes_defaults_until_there_is_a_winner(load):
    text = "from: metenet-cifar10\ndata: {name: svhn}\ntrain: {epochs: 2}"
    study = load(text)["mine"]
    assert (study.model["filters"], study.epochs, study.space.size) == (32, 2, 1)
    assert study.inherited.values == "defaults"
    assert study.train["flip"] and not study.candidate({})[1].flip  # digits are never flipped

    won = {"model": {"name": "metenet", "filters": 48}, "train": {"lr": 0.5}}
    study = load(text, loader=Loader(lambda name: won))["mine"]
    assert (study.model["filters"], study.train["lr"]) == (48, 0.5)
    assert study.inherited.values == "winner"


def test_pretrained_weights_get_a_fine_tuning_recipe(load):
    tuned, scratch = load(
        "data: {name: cifar10}\nmodel: resnet18\nvariants: {a: , b: {model: {pretrained: false}}}"
    ).values()
    assert tuned.train["lr"] < scratch.train["lr"]
    assert tuned.train["head_lr_scale"] == 10


@pytest.mark.parametrize("name", shipped_studies())
def test_shipped_studies_load_and_fit_the_json_schema(name):
    assert Loader().load(shipped_studies()[name])
    jsonschema.validate(read_study(shipped_studies()[name]), reference.json_schema())


@pytest.mark.parametrize("section", [{"model": {"name": "mlp", "blocks": 2}}, {"train": {"l": 1}}])
def test_the_json_schema_catches_unknown_keys(section):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(section, reference.json_schema())


def test_frozen_features_take_the_class_weights_of_the_recipe(load):
    text = BASE.replace("metenet", "features") + "train: {class_weights: balanced, epochs: 3}"
    assert load(text)["mine"].model["class_weights"] == "balanced"


def test_generated_files_are_current():
    assert json.loads((ROOT / reference.SCHEMA_FILE).read_bytes()) == reference.json_schema()
    page = (ROOT / reference.PAGE_FILE).read_text(encoding="utf-8")
    assert page == reference.page_text(page)
