"""Every variant of every shipped study, end to end on tiny files in the publishers' formats."""

import shutil

import pytest

from orchestrator import api
from orchestrator.study.files import shipped_studies
from tests import publishers
from tests.studies import invent_weights
from trainables import cache
from trainables.models import weights


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("published")
    for name in ("cifar10_binary", "mnist", "fashion_mnist", "svhn", "miniplaces", "voc"):
        getattr(publishers, name)(root)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWEEP_DATA", str(root))
        patch.setenv("SWEEP_CACHE", str(root / "cache"))
        for name in weights.SOURCES:
            invent_weights(name)
        yield
        shutil.rmtree(cache.root())


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped_studies())
def test_every_variant_ends_with_a_winner(data, jobs, name):
    overrides = {"data.size": 96} if name == "voc2006-features" else {}
    if name == "cifar10-pretrained":  # its MetENet has no input size to lower
        variants = ["alexnet", "squeezenet", "googlenet", "mobilenetv2", "resnet18"]
        small = {"model.input_size": 64}
        sweeps = api.run(name, candidates=1, epochs=1, only=variants, overrides=small).sweeps
        sweeps += api.run(name, epochs=1, only=["metenet"]).sweeps
    else:
        candidates = 4 if overrides else 1
        sweeps = api.run(name, candidates=candidates, epochs=1, overrides=overrides).sweeps
    assert sweeps
    for sweep in sweeps:
        assert sweep.state == "finished", sweep.error
        assert not [candidate.reason for candidate in sweep.candidates if candidate.reason]
        assert 0 <= sweep.best.test[sweep.metric] <= 1
        assert sweep.data.complete == (name == "quickstart")
