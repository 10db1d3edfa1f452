import itertools

import pytest
import torch

from trainables import cache
from trainables.data.dataset import Shape
from trainables.errors import InputError
from trainables.models.catalogue import BUILT_IN, parse_options
from trainables.models.classifier import build_classifier, channels_last, count_parameters
from trainables.training.layers import head_parameters

CIFAR, MNIST, PLACES = Shape(3, 10, (32, 32)), Shape(1, 10, (28, 28)), Shape(3, 100, (32, 32))


def build(name, shape, **options):
    parsed = parse_options({"name": name, **options})
    assets = {"code": cache.path(parsed.fetch_assets()["code"])} if ".py:" in name else {}
    return build_classifier(parsed, shape, assets)


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("metenet", CIFAR, 2_356_266),
        ("classic-cnn", MNIST, 3_898),
        ("lenet5", PLACES, 151_324),
        ("improvednet", PLACES, 2_800_804),
        ("mlp", MNIST, 785 * 128 + 129 * 10),
    ],
)
def test_published_parameter_counts(name, shape, parameters):
    assert count_parameters(build(name, shape)) == parameters


@pytest.mark.parametrize("shape", [Shape(1, 2, (29, 35)), Shape(3, 7, (32, 32))], ids=str)
@pytest.mark.parametrize(
    "name", [*sorted(BUILT_IN.keys() - {"features", "ensemble"}), "timm/test_vit"]
)
def test_every_model_gives_logits_and_gradients(name, shape):
    model = build(name, shape)
    logits = model(torch.randint(256, (2, *shape.size, shape.channels), dtype=torch.uint8))
    assert logits.shape == (2, shape.classes)
    logits.square().sum().backward()
    assert all(each.grad is not None and each.grad.isfinite().all() for each in model.parameters())


def test_strided_shortcuts_of_few_channels_train():
    model = channels_last(build("improvednet", CIFAR, filters=3))
    assert not model.preprocessing.channels_last
    model(torch.ones(16, 32, 32, 3)).sum().backward()
    assert channels_last(build("improvednet", CIFAR)).preprocessing.channels_last


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 7), (6, 6), (11, 14)])
def test_alexnets_pooling_is_torchs_without_the_kernel_that_apple_lacks(size):
    network, maps = build("alexnet", CIFAR, pretrained=False).network, torch.randn(2, 3, *size)
    assert not any(isinstance(layer, torch.nn.AdaptiveAvgPool2d) for layer in network.modules())
    torch.testing.assert_close(network.avgpool(maps), torch.nn.AdaptiveAvgPool2d(6)(maps))


def test_any_depth_of_metenet_fits_any_image():
    assert build("metenet", Shape(1, 3, (5, 2)), blocks=6, filters=2)(torch.ones(2, 5, 2, 1)).shape


def test_the_ladder_of_architectures():
    steps = [
        build(name, MNIST) for name in ("variadic", "residual", "separated", "encoder-decoder")
    ]
    assert all(a > b for a, b in itertools.pairwise(map(count_parameters, steps[1:])))
    assert all(model(torch.ones(2, 13, 50, 1)).shape == (2, 10) for model in steps)


def test_small_images_are_enlarged_for_pretrained_weights_only():
    assert build("resnet18", CIFAR).prepare(torch.ones(1, 32, 32, 3)).shape == (1, 3, 224, 224)
    assert build("resnet18", CIFAR, pretrained=False).preprocessing.size == (64, 64)


def test_an_unknown_timm_model_gets_its_nearest_spelling():
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        parse_options({"name": "timm/resnet_18"}).fetch_assets()


OWN = """
from torch import nn
from parts import WIDTH

def build(channels, classes, size, extra=0):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(WIDTH + extra), nn.LazyLinear(classes))
"""


VIEWING = """
from torch import nn

class Net(nn.Module):
    def __init__(self, channels, classes, size):
        super().__init__()
        self.body, self.head = nn.Conv2d(channels, 4, 3), nn.LazyLinear(classes)

    def forward(self, images):
        return self.head(self.body(images).view(len(images), -1))
"""


@pytest.mark.parametrize("shape", [MNIST, CIFAR])
def test_a_users_model_may_flatten_with_view(tmp_path, shape):
    (tmp_path / "net.py").write_text(VIEWING)
    model = channels_last(build(f"{tmp_path}/net.py:Net", shape))
    assert model(torch.ones(2, *shape.size, shape.channels)).shape == (2, 10)


def test_a_model_with_two_heads_gets_both_anew():
    network = build("timm/levit_128s", CIFAR).network
    assert head_parameters(network) == {*network.head.parameters(), *network.head_dist.parameters()}


def test_two_users_models_with_the_same_module_names_stay_apart(tmp_path):
    for width in (3, 5, 3):
        (tmp_path / "net.py").write_text(OWN)
        (tmp_path / "parts.py").write_text(f"WIDTH = {width}")
        model = build(f"{tmp_path}/net.py:build", MNIST, extra=1)
        assert model.network[1].out_features == width + 1


@pytest.mark.parametrize(
    ("name", "options", "says"),
    [
        ("nett.py:build", {}, "Did you mean 'net.py'"),
        ("net.py:biuld", {}, "Did you mean 'build'"),
        ("net.py:build", {"xtra": 1}, "model.xtra: .* Did you mean 'extra'"),
        ("bad.py:build", {}, "bad.py: line 1"),
    ],
)
def test_mistakes_in_naming_a_users_model(tmp_path, name, options, says):
    (tmp_path / "net.py").write_text(OWN)
    (tmp_path / "bad.py").write_text("def build(:")
    with pytest.raises(InputError, match=says):
        build(f"{tmp_path}/{name}", MNIST, **options)
