"""Where reference architectures and their ImageNet weights come from."""

import contextlib
import io
from pathlib import Path

from trainables import cache
from trainables.errors import InputError, UnavailableError, nearest

TIMM = "timm/"
FILE = "weights.safetensors"

# From timm where it has the architecture, and otherwise from torchvision.
SOURCES = {
    "alexnet": "alexnet",
    "squeezenet": "squeezenet1_1",
    "googlenet": "googlenet",
    "mobilenetv2": "timm/mobilenetv2_100.ra_in1k",
    "resnet18": "timm/resnet18.tv_in1k",
    "resnet101": "timm/resnet101.tv_in1k",
    "efficientnet-b0": "timm/efficientnet_b0.ra_in1k",
}


def source_of(name: str) -> str:
    return SOURCES.get(name, name)


def check_name(source: str, pretrained: bool) -> None:
    if not source.startswith(TIMM):
        return
    import timm

    name = source.removeprefix(TIMM)
    if not timm.is_model(name):
        raise InputError(f"timm has no model '{name}'. {nearest(name, timm.list_models())}")
    tagged = timm.list_pretrained(f"{name.partition('.')[0]}.*")
    if "." in name and name not in tagged:
        raise InputError(f"timm has no weights '{name}'. It has: {', '.join(tagged) or 'none'}.")
    if pretrained and not timm.is_model_pretrained(name.partition(".")[0]):
        raise InputError(f"timm has no weights for '{name}'. Say `pretrained: false`.")


def fetch_weights(source: str) -> str:
    """The cache entry, downloaded if need be."""
    entry = f"weights/{cache.key(source)}"
    cache.ensure(entry, lambda folder: _download(source, folder))
    return entry


def _download(source: str, folder: Path) -> None:
    import timm
    from safetensors.torch import save_file
    from torchvision import models

    check_name(source, pretrained=True)
    try:
        if source.startswith(TIMM):
            weights = timm.create_model(source.removeprefix(TIMM), pretrained=True).state_dict()
        else:
            with contextlib.redirect_stdout(io.StringIO()):
                weights = models.get_model(source, weights="DEFAULT", progress=False).state_dict()
    except Exception as error:  # hubs raise their own kinds, and hide a refusal in the cause
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        kept = cache.configured_root() / "weights"
        raise UnavailableError(
            f"the weights of {source} could not be downloaded ({cause}). Run this once on a "
            f"machine with a network, and copy its cache ({kept}) here."
        ) from error
    save_file({name: each.contiguous().clone() for name, each in weights.items()}, folder / FILE)
