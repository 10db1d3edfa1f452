"""The layers that stand in for torch's while a CPU trains in bf16."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from tests.test_training import run, trial
from trainables.models.catalogue import parse_options
from trainables.training import fourier
from trainables.training.device import Device
from trainables.training.dropout import ThriftyDropout
from trainables.training.stand_ins import stand_ins

BF16 = Device(torch.device("cpu"), torch.bfloat16, "CPU")


@pytest.fixture
def convolved(monkeypatch):
    """Gains an entry for each Fourier convolution."""
    calls, convolve = [], fourier.convolve
    monkeypatch.setattr(fourier, "convolve", lambda *given: calls.append(1) or convolve(*given))
    return calls


def with_gradients(output, inputs):
    slope = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return [output, *torch.autograd.grad(output, inputs, slope.to(output.dtype))]


@settings(max_examples=40)
@given(height=st.integers(1, 9), width=st.integers(1, 9), count=st.integers(1, 3))
def test_values_and_gradients_are_those_of_a_convolution(height, width, count):
    torch.manual_seed(0)
    shapes = (count, 5, height, width), (7, 5, 3, 3), (7,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    torch.testing.assert_close(
        with_gradients(fourier.convolve(*inputs), inputs),
        with_gradients(functional.conv2d(*inputs, padding=1), inputs),
    )


@pytest.mark.parametrize(
    ("side", "options", "used"),
    [
        (8, {}, True),
        (4, {"padding": "same", "bias": False}, True),
        (9, {}, False),
        (4, {"padding": 0}, False),
        (4, {"stride": 2}, False),
        (4, {"padding_mode": "reflect"}, False),
    ],
)
def test_only_plain_convolutions_of_small_maps_change_and_by_under_a_percent(
    side, options, used, convolved
):
    torch.manual_seed(0)
    plain = nn.Conv2d(64, 128, 3, **{"padding": 1} | options)
    images = torch.randn(64, side, side, 64).permute(0, 3, 1, 2).requires_grad_()
    with stand_ins(layer := copy.deepcopy(plain), BF16), BF16.autocast():
        output = layer(images.bfloat16())

    found = with_gradients(output, [images, *layer.parameters()])
    wanted = with_gradients(plain(images), [images, *plain.parameters()])
    for ours, exact in zip(found, wanted, strict=True):
        assert (ours - exact).norm() < 0.01 * exact.norm()
    assert len(convolved) == used
    assert type(layer) is nn.Conv2d


@pytest.mark.parametrize("rate", [0, 0.1, 0.35, 0.9, 1])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_dropout_drops_its_share_and_scales_the_rest(rate, layout):
    torch.manual_seed(0)
    images = (1 + torch.rand(63, 5, 31, 31)).contiguous(memory_format=layout).requires_grad_()
    layer = ThriftyDropout(rate)
    output = layer(images)
    kept = output != 0

    assert kept.float().mean((0, 2, 3)).tolist() == pytest.approx([1 - rate] * 5, abs=0.01)
    plain = images * kept / ((1 - rate) or 1)
    torch.testing.assert_close(with_gradients(output, images), with_gradients(plain, images))
    assert output.is_contiguous(memory_format=layout)
    assert torch.equal(layer(images), output) == (rate in (0, 1))
    assert torch.equal(layer.eval()(images), images)


@pytest.mark.parametrize(
    "device",
    [replace(BF16, precision=torch.float32), replace(BF16, where=torch.device("cuda"))],
)
def test_other_devices_keep_their_layers(device):
    network = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.Dropout())
    with stand_ins(network, device):
        assert [type(layer) for layer in network] == [nn.Conv2d, nn.Dropout]


def test_a_pause_changes_nothing(monkeypatch, convolved):
    monkeypatch.setattr("trainables.learner.pick_device", lambda: BF16)
    model = parse_options({"name": "metenet", "blocks": 3, "filters": 32, "hidden": 64})
    job = replace(trial(64, epochs=2, batch_size=64), model=model, validation=np.arange(64, 80))
    whole, _ = run(job)
    paused, _ = run(replace(job, epochs=1))
    assert convolved and paused.checkpoint is not None
    assert np.array_equal(run(replace(job, checkpoint=paused.checkpoint))[0].logits, whole.logits)
