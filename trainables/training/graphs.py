"""Replaying the training step as a CUDA graph: one launch in place of some two hundred."""

import os
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from trainables.devices.messages import first_line
from trainables.jobs import Link, Notice
from trainables.models.options import ModelOptions
from trainables.training.step import Step

EAGER_STEPS = 2  # create the optimisers' state and the libraries' workspaces before a capture


def maybe_graphed(
    step: Step, model: ModelOptions, has_memory: bool, link: Link
) -> Callable[..., None]:
    """The step as a CUDA graph if the self-check passed or SWEEP_CUDA_GRAPHS=1, or else unchanged.

    `has_memory` says whether there is room for a graph, whose memory validation cannot reuse.
    """
    setting = os.environ.get("SWEEP_CUDA_GRAPHS")
    if not step.device.cuda or setting == "0" or not (setting == "1" or link.graphs):
        return step
    own_code = [] if model.built_in else ["`forward`"]
    own_code += [f"`train.{key}`" for key in step.recipe.functions]
    if setting != "1" and own_code:
        _report_no_graphs(
            link,
            "a graph would repeat whatever your Python code did in one step. If the same kernels "
            f"are launched every time by {' and '.join(own_code)}, set SWEEP_CUDA_GRAPHS=1",
        )
        return step
    if not has_memory:
        _report_no_graphs(link, "its batches take over half of its share of the GPU's memory")
        return step
    return Graphed(step, link)


def _report_no_graphs(link: Link, reason: str) -> None:
    link.send(Notice(f"A model trains without CUDA graphs: {reason}."))


class Graphed:
    """Runs a step eagerly a few times, then captures and replays it."""

    def __init__(self, step: Step, link: Link) -> None:
        self.step, self.link = step, link
        self.calls = 0
        self.inputs: list[Tensor] = []
        self.graph: torch.cuda.CUDAGraph | None = None
        self.error: str | None = None  # why the capture failed

    def __call__(self, *inputs: Tensor) -> None:
        if self.calls == EAGER_STEPS:
            self._capture(inputs)
        self.calls += 1
        if self.graph is None:
            with self.step.device.own_stream():
                self.step(*inputs)
            return
        for captured, value in zip(self.inputs, inputs, strict=True):
            captured.copy_(value)
        self.graph.replay()

    def _capture(self, inputs: tuple[Tensor, ...]) -> None:
        self.inputs = [value.clone() for value in inputs]
        graph = torch.cuda.CUDAGraph()
        with self.step.device.own_stream() as stream:
            try:
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    self._record()
            except RuntimeError as error:
                self.error = first_line(error.__context__ or error)
                _leave_capture_mode(stream)
                self.step.optimizers.abandon_step()
                _report_no_graphs(self.link, f"its capture failed ({self.error})")
            else:
                self.graph = graph

    def _record(self) -> None:
        """Run the step. A host sync, such as `.item()`, raises before it corrupts the capture."""
        with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            self.step(*self.inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")


def _leave_capture_mode(stream: torch.cuda.Stream | None) -> None:
    """Capture a trivial graph: after a failed capture, torch's RNG fails until one succeeds."""
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream, capture_error_mode="thread_local"):
        torch.zeros(1, device="cuda")
