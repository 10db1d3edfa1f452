"""Replaying the training step as a CUDA graph: one launch in place of some two hundred."""

import os
from collections.abc import Callable

import torch
from torch import Tensor

from trainables.devices.messages import first_line
from trainables.jobs import Link, Notice
from trainables.models.options import ModelOptions
from trainables.training.step import Step

EAGER_STEPS = 2  # create the optimisers' state and the libraries' workspaces before a capture


def replayed(step: Step, model: ModelOptions, roomy: bool, link: Link) -> Callable[..., None]:
    """The step as a graph where that is proven, or where SWEEP_CUDA_GRAPHS=1 insists.

    `roomy` says whether there is memory for a graph, which validation cannot then reuse.
    """
    setting = os.environ.get("SWEEP_CUDA_GRAPHS")
    if not step.device.cuda or setting == "0" or not (setting == "1" or link.graphs):
        return step
    if setting != "1" and not model.built_in:
        _say_why_not(
            link,
            "a graph would repeat whatever your Python code did in one step. If `forward` "
            "launches the same kernels every time, set SWEEP_CUDA_GRAPHS=1",
        )
        return step
    if not roomy:
        _say_why_not(link, "its batches take over half of its share of the GPU's memory")
        return step
    return Graphed(step, link)


def _say_why_not(link: Link, reason: str) -> None:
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
                _say_why_not(self.link, f"its capture failed ({self.error})")
            else:
                self.graph = graph

    def _record(self) -> None:
        """A model that reads a value on the host raises here, before it can spoil the capture."""
        torch.cuda.set_sync_debug_mode("error")
        try:
            self.step(*self.inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")


def _leave_capture_mode(stream: torch.cuda.Stream | None) -> None:
    """After a spoilt capture, torch draws no random numbers until another capture has ended."""
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream, capture_error_mode="thread_local"):
        torch.zeros(1, device="cuda")
