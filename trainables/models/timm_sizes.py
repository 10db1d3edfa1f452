"""Which sizes a timm model can take.

timm does not declare that, so each size is tried, on the `meta` device, which computes nothing.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import timm
import torch
from timm.layers import to_2tuple
from torch import Tensor, nn

from trainables.errors import InputError
from trainables.models.input_size import InputSize, Size
from trainables.models.zero_init import zero_init

_STRIDES_PER_STEP = (1, 2, 4, 7, 8)  # some models need a whole number of attention windows
_NEAR = 1.5  # the factor by which rounding past one stride may change the number of pixels


class Sizing(NamedTuple):
    size: Size
    rebuilt: bool = False  # whether the model must be built with this size as its `img_size`


def config_of(name: str) -> Any:
    """timm's facts on a model's weights: their input size, mean, spread and so on."""
    return timm.models.resolve_pretrained_cfg(name)


@functools.cache
def working_size(name: str, wanted: Size, asked: InputSize, pretrained: bool) -> Sizing:
    """`wanted`, or a size near it that the model takes without dropping an edge of the image."""
    config = config_of(name)
    own, exact = config.input_size[1:], isinstance(asked, tuple)
    if wanted == own or asked == "native":
        return Sizing(wanted)
    for size in _nearby(name, wanted, own, may_be_square=not exact):
        if size == own:
            return Sizing(size)
        # Some models that timm calls fixed run at other sizes as they are. Only squares count, as
        # an oblong with the usual number of patches might run with their positions mixed up.
        as_it_is = not config.fixed_input_size or size[0] == size[1]
        if as_it_is and _works(name, Sizing(size), pretrained, may_drop_edge=size == asked):
            return Sizing(size)
        if config.fixed_input_size and _works(name, Sizing(size, rebuilt=True), pretrained):
            return Sizing(size, rebuilt=True)
    if asked is None:
        return Sizing(own)
    model = f"timm/{name}{' with its pretrained weights' if pretrained else ''}"
    raise InputError(
        f"model.input_size: {model} cannot take images of {list(wanted)} or a size near that. "
        f"Its own size is {list(own)}. Give that, or leave input_size out."
    )


def resampled(name: str, size: Size, **source: Any) -> nn.Module:
    """The model for another size, with weights from a `file` or a `state_dict` for its own size.

    timm's checkpoint filter resamples the position embeddings.
    """
    overlay = source | {"custom_load": False}
    with zero_init():
        return timm.create_model(name, True, pretrained_cfg_overlay=overlay, img_size=size)


def _nearby(name: str, wanted: Size, own: Size, may_be_square: bool) -> Iterator[Size]:
    """Sizes to try, the best first."""
    yield wanted
    stride, pixels = _stride(name), math.prod(wanted)
    shapes = [wanted, (math.isqrt(pixels),) * 2] if may_be_square else [wanted]
    sizes = []
    for shape in shapes:
        for step in (stride * count for count in _STRIDES_PER_STEP):
            height, width = (max(int(side / step + 0.5), 1) * step for side in shape)
            if step == stride or 1 / _NEAR <= height * width / pixels <= _NEAR:
                sizes.append((height, width))
    if may_be_square and 1 / _NEAR <= math.prod(own) / pixels <= _NEAR:
        sizes.append(own)
    yield from (size for size in dict.fromkeys(sizes) if size != wanted)


def _stride(name: str) -> int:
    """The side, in pixels, of a patch or of a cell of the last feature map."""
    with torch.device("meta"), zero_init():
        stages = getattr(timm.create_model(name), "feature_info", None)
    return max(stage["reduction"] for stage in stages) if stages else 32


def _works(name: str, sizing: Sizing, pretrained: bool, may_drop_edge: bool = False) -> bool:
    for device in ("meta", "cpu"):
        try:
            with torch.device(device), torch.no_grad():
                network = _build(name, sizing, pretrained).eval()
                for layer in () if may_drop_edge else network.modules():
                    if _cuts_patches(layer):
                        layer.register_forward_pre_hook(_require_whole_patches)
                network(torch.zeros(1, 3, *sizing.size))
            return True
        except Exception as error:  # a model refuses a size with any kind of error
            if "meta" not in str(error).lower():  # or else it needs real values, so try the CPU
                break
    return False


def _build(name: str, sizing: Sizing, pretrained: bool) -> nn.Module:
    with zero_init():
        if not sizing.rebuilt:
            return timm.create_model(name)
        if not pretrained:
            return timm.create_model(name, img_size=sizing.size)
        weights = timm.create_model(name).state_dict()
    return resampled(name, sizing.size, state_dict=dict(weights))


def _cuts_patches(layer: Any) -> bool:
    """Whether the layer tiles its input without padding it. The tiles may overlap."""
    if not isinstance(layer, nn.Conv2d | nn.Unfold) or layer.padding not in (0, (0, 0)):
        return False
    kernel, stride = to_2tuple(layer.kernel_size), to_2tuple(layer.stride)
    return kernel[0] % stride[0] == 0


def _require_whole_patches(layer: Any, inputs: tuple[Tensor, ...]) -> None:
    sides = zip(inputs[0].shape[-2:], to_2tuple(layer.stride), strict=True)
    if any(side % stride for side, stride in sides):
        raise ValueError("this layer would drop an edge of its input")
