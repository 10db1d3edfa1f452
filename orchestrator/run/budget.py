"""How many candidates a sweep may try, and whether it has used that budget."""

import math

from orchestrator.run.preparing import Prepared
from orchestrator.study.schema import DEFAULT_CANDIDATES


def candidate_budget(prepared: Prepared, seconds: float | None) -> int | None:
    """The number of candidates to try, or None if only the deadline limits them."""
    study, stored = prepared.study, prepared.stored
    wanted: float | None = study.search.candidates
    if wanted is None and study.search.sampler != "grid" and seconds is None:
        wanted = stored.started.get("candidates") if stored else None
        wanted = wanted or (len(stored.candidates) if stored and stored.won else DEFAULT_CANDIDATES)
    # Candidates from before a range was narrowed take no place in today's space.
    outside = sum(each.params not in study.space for each in stored.candidates) if stored else 0
    wanted = min(max(wanted or math.inf, least_candidates(prepared)), study.space.size + outside)
    return None if wanted == math.inf else int(wanted)


def least_candidates(prepared: Prepared) -> int:
    """New ranges get a third as many candidates again, even if the study's number is used up."""
    if (stored := prepared.stored) is None:
        return 0
    if not prepared.new_ranges:
        return stored.least_candidates
    return len(stored.candidates) + math.ceil(len(stored.candidates) / 3)


def has_used_budget(prepared: Prepared, seconds: float | None) -> bool:
    """Whether the sweep has finished, and this command adds no candidates, time or ranges."""
    stored = prepared.stored
    if stored is None or stored.ended is None or stored.ended["state"] != "finished":
        return False
    if prepared.new_ranges:
        return False
    had, wanted = stored.started, candidate_budget(prepared, seconds)
    more_candidates = wanted != had["candidates"] and (wanted or math.inf) > len(stored.candidates)
    more_time = (seconds or math.inf) > (had["seconds"] or math.inf)
    limited_by_time = stored.ended["out_of_time"] and (
        seconds or prepared.study.search.candidates or stored.cut_short
    )
    return not (more_candidates or (more_time and limited_by_time))


def most_trials(candidates: int | None, folds: int) -> int:
    """How many of a sweep's trials could run at once."""
    return 10_000 if candidates is None else max(candidates, folds * min(candidates, 2))
