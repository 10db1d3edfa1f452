"""Training a network's last layers on activations that its frozen layers compute only once."""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor, fx, nn

from trainables.chunks import CachedOutputs
from trainables.data.dataset import Dataset
from trainables.jobs import Link, TrainJob
from trainables.models.classifier import Classifier
from trainables.training.device import Device

_FORMAT = 1
_MOST_BYTES = 4e9  # of one data set's activations; more would not stay in memory or in the cache


class _BlockTracer(fx.Tracer):
    """Looks into a network and its sequences of blocks, but not into the blocks."""

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return name != "0" and not isinstance(module, nn.Sequential)


def split_at_frozen(network: nn.Module) -> tuple[fx.GraphModule, fx.GraphModule] | None:
    """Two modules that share the network's layers: a frozen bottom, and the top that follows it.

    The cut is the last place before any trained layer where a single tensor carries everything.
    None if there is no such place, or if the network's code cannot be traced.
    """
    from timm.layers import get_notrace_functions

    network = nn.Sequential(network)  # so that only its first argument is traced, under the name 0
    try:
        nodes = list(
            _BlockTracer(autowrap_functions=tuple(get_notrace_functions())).trace(network).nodes
        )
    except Exception:  # tracing fails in many ways, such as on a branch that depends on a shape
        return None
    cut, live = None, set[fx.Node]()
    for at, node in enumerate(nodes):
        if _trains(network, node):
            break
        done = set(nodes[: at + 1])
        live = {each for each in (*live, node) if not done.issuperset(each.users)}
        if live == {node} and node.op == "call_module":
            cut = at
    if cut is None:
        return None
    bottom, top = fx.Graph(), fx.Graph()
    bottom.output(_copy(nodes[: cut + 1], bottom, {})[nodes[cut]])
    _copy(nodes[cut + 1 :], top, {nodes[cut]: top.placeholder("activations")})
    return fx.GraphModule(network, bottom), fx.GraphModule(network, top)


def _trains(network: nn.Module, node: fx.Node) -> bool:
    target = str(node.target)
    if node.op == "call_module":
        return any(each.requires_grad for each in network.get_submodule(target).parameters())
    return node.op == "get_attr" and attrgetter(target)(network).requires_grad


def _copy(
    nodes: list[fx.Node], graph: fx.Graph, copies: dict[fx.Node, fx.Node]
) -> dict[fx.Node, fx.Node]:
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    return copies


class Activations:
    """Stands in for the batches of pixels, while `top` stands in for the model."""

    def __init__(
        self, outputs: CachedOutputs, top: nn.Module, development: np.ndarray, link: Link
    ) -> None:
        self.outputs, self.top, self.development, self.link = outputs, top, development, link
        self.cached = True  # or else one image stands for all, to time a few steps
        self._chunks: list[np.ndarray] = []

    def prepare(self) -> list[np.ndarray]:
        """Those of the development images, chunk by chunk. They are computed if need be."""
        self._chunks = self._chunks or self._open(self.outputs, self.development)
        return self._chunks

    def __call__(self, rows: np.ndarray, size: int) -> Iterator[Tensor]:
        if not self.cached:
            one = self.outputs.compute(rows[:1])["activations"]
            chunks, places = [one], np.zeros(len(rows), int)
        elif np.isin(rows, self.development).all():
            chunks, places = self.prepare(), np.searchsorted(self.development, rows)
        else:
            chunks = self._open(replace(self.outputs, exact=True), rows)
            places = np.arange(len(rows))
        return self._batches(chunks, places, size)

    def _batches(self, chunks: list[np.ndarray], places: np.ndarray, size: int) -> Iterator[Tensor]:
        for start in range(0, len(places), size):
            found = (divmod(place, len(chunks[0])) for place in places[start : start + size])
            batch = np.stack([chunks[chunk][row] for chunk, row in found])
            yield torch.from_numpy(batch).to(self.outputs.device.where)

    def _open(self, outputs: CachedOutputs, rows: np.ndarray) -> list[np.ndarray]:
        folders = outputs.folders(rows, self.link)
        return [np.load(folder / "activations.npy", mmap_mode="r") for folder in folders]


def shared_activations(
    job: TrainJob, model: Classifier, dataset: Dataset, device: Device, link: Link
) -> Activations | None:
    """None unless pretrained, frozen layers would see the same pixels in every epoch."""
    recipe = job.recipe
    varies = recipe.alters_pixels or recipe.flip or recipe.tta
    if varies or not recipe.freeze or "weights" not in job.assets:
        return None
    if (halves := split_at_frozen(model.eval().network)) is None:
        return None
    bottom, top = halves
    outputs = CachedOutputs(
        activity="running the frozen layers",
        key=(_FORMAT, job.assets["weights"], model.preprocessing, bottom.code),
        network=lambda pixels: {"activations": bottom.eval()(model.prepare(pixels)).float()},
        dataset=dataset,
        device=device,
        exact=False,
    )
    development = job.development
    if outputs.compute(development[:1])["activations"].nbytes * len(development) > _MOST_BYTES:
        return None
    if job.rush is not None:  # which may have time for only some of the images
        pace = outputs.pace(development)
        if pace.uncached * pace.setup_seconds > job.rush.seconds / 2:
            return None
    return Activations(outputs, top, development, link)
