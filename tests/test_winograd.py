import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from trainables.training import winograd


@settings(max_examples=40)
@given(height=st.integers(1, 13), width=st.integers(1, 13), count=st.integers(1, 3))
def test_values_and_gradients_are_those_of_a_convolution(height, width, count):
    torch.manual_seed(0)
    shapes = (count, 5, height, width), (7, 5, 3, 3), (7,)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    ours, direct = winograd.convolve(*inputs), functional.conv2d(*inputs, padding=1)
    slope = torch.randn_like(direct)
    found, wanted = ([each, *torch.autograd.grad(each, inputs, slope)] for each in (ours, direct))
    torch.testing.assert_close(found, wanted, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("options", "used"),
    [
        ({}, True),
        ({"padding": "same", "bias": False}, True),
        ({"padding": 0}, False),
        ({"stride": 2}, False),
        ({"dilation": 2}, False),
        ({"groups": 2}, False),
        ({"padding_mode": "reflect"}, False),
    ],
)
def test_only_plain_convolutions_change_and_only_in_training(options, used, monkeypatch):
    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *given: calls.append(1) or convolve(*given))
    plain = nn.Conv2d(64, 64, 3, **{"padding": 1} | options)
    winograd.use_winograd(layer := copy.deepcopy(plain))
    images = torch.randn(16, 8, 8, 64).permute(0, 3, 1, 2)

    torch.testing.assert_close(layer(images), plain(images), atol=1e-3, rtol=0)
    assert torch.equal(layer.eval()(images), plain(images))
    assert len(calls) == used
    assert layer.state_dict().keys() == plain.state_dict().keys()
