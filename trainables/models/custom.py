"""The user's own model, `file.py:function`."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING

from trainables.errors import InputError, suggestion
from trainables.user_code import find_parameters, load_function, store_files
from trainables.user_code import is_custom as is_custom

if TYPE_CHECKING:
    from torch import nn

    from trainables.data.dataset import Shape
    from trainables.models.catalogue import CustomOptions
    from trainables.models.classifier import Assets

_GIVEN = ("channels", "classes", "size")


def store_code(file: Path, function: str, keys: list[str]) -> str:
    """Check that `function` accepts `keys`, cache its source files and return the entry."""
    _check_call(file, function, keys)
    return store_files(file)


def _check_call(file: Path, function: str, keys: list[str]) -> None:
    found = find_parameters("model.name", file, function)
    if found is None or found.kwarg:
        return
    accepted = [argument.arg for argument in (*found.args, *found.kwonlyargs)]
    if missing := [key for key in _GIVEN if key not in accepted]:
        raise InputError(f"model.name: {function} in {file} must also take {', '.join(missing)}")
    for key in keys:
        if key not in accepted or key in _GIVEN:
            hint = suggestion(key, set(accepted) - set(_GIVEN))
            raise InputError(f"model.{key}: {function} in {file} has no such option. {hint}")


def custom(options: "CustomOptions", shape: "Shape", assets: "Assets") -> "nn.Module":
    import torch

    from trainables.models.classifier import Classifier, Preprocessing, channels_last

    with torch.device("cpu"):  # the import is cached, so its tensors must not land on `meta`
        build = load_function(options.name, "code", assets)
    network = build(**vars(shape), **options.arguments)
    if not isinstance(network, torch.nn.Module):
        raise TypeError(f"{options.function} gave {type(network).__name__}, not a torch.nn.Module")
    # This gives lazy layers their shapes. Only a winner would otherwise meet a batch of one.
    for count, images in ((2, "2 images"), (1, "1 image")):
        with torch.no_grad():
            logits = network.eval()(torch.zeros(count, shape.channels, *shape.size))
        if (found := getattr(logits, "shape", type(logits).__name__)) != (count, shape.classes):
            raise ValueError(
                f"for {images} the model must give ({count}, {shape.classes}) logits, not {found}"
            )
    try:
        with torch.no_grad():
            check = channels_last(Classifier(copy.deepcopy(network), shape.channels))
            check(torch.zeros(2, *shape.size, shape.channels))
    except (RuntimeError, TypeError):
        network.preprocessing = Preprocessing(channels_last=False)  # type: ignore[assignment]
    return network
