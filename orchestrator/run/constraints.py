"""Ruling out candidates with too many parameters."""

import functools
import json
from collections.abc import Callable
from contextlib import suppress

from orchestrator.run.preparing import Prepared
from orchestrator.study.space import Params
from trainables import cache


def size_filter(prepared: Prepared) -> Callable[[Params], bool]:
    limit = prepared.study.search.max_parameters
    if limit is None:
        return lambda params: True

    import torch

    from trainables.models.catalogue import parse_options
    from trainables.models.classifier import build_classifier, count_parameters

    @functools.lru_cache(maxsize=4096)
    def fits(model: str) -> bool:
        options = parse_options(json.loads(model))
        assets = prepared.assets.of(options)
        code = {"code": cache.path(assets["code"])} if "code" in assets else {}
        for device in ("meta", "cpu"):  # `meta` allocates nothing, but some models fail on it
            with suppress(Exception), torch.device(device):
                built = build_classifier(options, prepared.dataset.shape, code)
                return count_parameters(built) <= limit
        return True  # its trial will fail, and record why

    return lambda params: fits(json.dumps(prepared.study.fixed_at(params)["model"]))
