"""Checking early stopping, by training a few pruned candidates to full length after all."""

from orchestrator.state.search_state import SearchState

AUDIT_SHARE = 0.1  # of the epochs that a search trains


def can_audit(state: SearchState) -> bool:
    """Only once another has reached full length, or the audited one would lead by being alone."""
    return state.first_full > 0 and bool(state.ranked[state.first_full])


def audit_is_due(state: SearchState, closing: bool) -> bool:
    """Whether their share has room for one more. When a search is `closing`, half will do."""
    if not can_audit(state):
        return False
    full = state.rungs[-1].epochs
    spent = sum(full - state.rungs[rung].epochs for rung in state.audited.values())
    # Each candidate on a rung has trained what that rung adds to the one below.
    costs = [0, *(rung.cost for rung in state.rungs[: state.first_full + 1])]
    trained = sum(
        len(state.ranked[at]) * (costs[at + 1] - cost) for at, cost in enumerate(costs[:-1])
    )
    return spent + (full / 2 if closing else full) <= AUDIT_SHARE * (trained + full)


def likely_slow_starter(state: SearchState, shortfalls: dict[int, float]) -> int | None:
    """The pruned candidate whose first score fell furthest short of similar candidates'."""
    pruned = [number for number in shortfalls if state.status(number) == "pruned"]
    early = (number for number in pruned if state.candidates[number].rung < state.first_full)
    return max(early, key=lambda number: shortfalls[number], default=None)
