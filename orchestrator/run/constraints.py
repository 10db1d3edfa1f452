"""Ruling out candidates that are too large or too slow, before they train."""

import functools
import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress

from orchestrator.run.deadline import Deadline
from orchestrator.run.preparing import Prepared
from orchestrator.study.schema import BACKBONE
from orchestrator.study.space import Params
from trainables import cache


class SizeFilter:
    """Says whether a candidate has its weights, and is within the limits on size and latency."""

    def __init__(self, prepared: Prepared, deadline: Deadline, note: Callable[[str], None]) -> None:
        self.prepared, self.search = prepared, prepared.study.search
        self.accepted_any = self.passed_parameters = False
        self._count = functools.lru_cache(maxsize=4096)(self._count_parameters)
        self.latency = None
        if (limit := self.search.max_latency) is not None:
            from orchestrator.run.latency_limit import LatencyLimit  # which imports torch

            self.latency = LatencyLimit(prepared, limit, self.parameters, deadline, note)

    def __call__(self, params: Params) -> bool:
        if self.prepared.study.is_ensemble:  # whose members were chosen within the limits
            return True
        if any(params.get(BACKBONE) == each for each in self.prepared.assets.missing):
            return False
        most = self.search.max_parameters
        with redirect_stdout(sys.stderr):  # a user's model may print, and stdout may be JSON
            if most is not None and self.parameters(params) > most:
                return False
            self.passed_parameters = True
            accepted = self.latency is None or self.latency.allows(params)
        self.accepted_any |= accepted
        return accepted

    def refusal(self) -> str:
        """The error for a sweep in which no candidate was accepted."""
        if self.latency is not None and self.passed_parameters:
            return self.latency.refusal()
        return "search.max_parameters ruled out every candidate"

    def parameters(self, params: Params) -> int:
        """0 for a model that cannot be built, so that its trial fails and records why."""
        return self._count(json.dumps(self.prepared.study.fixed_at(params)["model"]))

    def _count_parameters(self, model: str) -> int:
        import torch

        from trainables.models.catalogue import parse_options
        from trainables.models.classifier import build_classifier, count_parameters

        options = parse_options(json.loads(model))
        assets = self.prepared.assets.of(options)
        code = {"code": cache.path(assets["code"])} if "code" in assets else {}
        for device in ("meta", "cpu"):  # `meta` allocates nothing, but some models fail on it
            with suppress(Exception, SystemExit), torch.device(device):
                built = build_classifier(options, self.prepared.dataset.shape, code)
                return count_parameters(built)
        return 0
