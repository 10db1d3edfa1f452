"""Why the autoscaler cannot launch a node, such as a lack of quota or of spot capacity."""

import os
import re
import time

import ray

from orchestrator.execution import ray_internals

_TIMEOUT_SECONDS = 2
_RECENT_SECONDS = 60  # the autoscaler retries every few seconds while a node is wanted
_LOG_TAIL_BYTES = 2**20

_LOGGED_FAILURE = re.compile(r"Failed to launch \d+ nodes of type (\S+): (.+)")
_CLOUD_ERROR = re.compile(r"Node Launch Exception \((.+?)\): (.*)")
# Parts of a cloud's message that differ at each attempt.
_VOLATILE = re.compile(
    r"Encoded authorization failure message.*|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
# By a pattern in the error. The first that matches applies.
_REMEDIES = {
    "RequestLimitExceeded": "The cloud is throttling requests, which usually passes",
    "MaxSpotInstanceCountExceeded": (
        "Raise the account's spot quota for this instance family in the region "
        "(AWS: Service Quotas, Amazon EC2), or ask for fewer GPUs"
    ),
    "LimitExceeded|quota": (
        "Raise the account's quota for this instance family in the region, or ask for fewer GPUs"
    ),
    "capacity|SpotMaxPriceTooLow": (
        "Wait, or choose another instance type, another region or on-demand instances "
        "in the cluster file"
    ),
    "Unauthorized|AccessDenied|AuthFailure": "Give the head's role the permission that it lacks",
}
_OTHER_REMEDY = "Check that node type in the cluster file, and logs/monitor.log on the head"


def launch_failures() -> list[str]:
    """One message per node type that cannot be launched now. The same cause gives the same text.

    Call it in a driver that is connected to the cluster.
    """
    if not ray.is_initialized():
        return []
    try:
        reasons = _reasons_of_autoscaler_v1() | _reasons_of_autoscaler_v2()
    except Exception:  # this only explains a wait, so no fault in it may end a sweep
        return []
    return [explain(node_type, reason) for node_type, reason in sorted(reasons.items())]


def explain(node_type: str, reason: str) -> str:
    """`reason` is the cloud's error, or empty if it is not known."""
    reason = " ".join(_VOLATILE.sub("", reason).split()).rstrip(".")
    remedies = (text for pattern, text in _REMEDIES.items() if re.search(pattern, reason, re.I))
    cause = f" ({reason})" if reason else ""
    return (
        f"The autoscaler cannot launch a node of type '{node_type}'{cause}, and keeps trying. "
        f"{next(remedies, _OTHER_REMEDY)}."
    )


def _reasons_of_autoscaler_v1() -> dict[str, str]:
    launches = ray_internals.failed_launches_v1(_TIMEOUT_SECONDS)
    return {node_type: reason for node_type, when, reason in launches if _is_recent(when)}


def _reasons_of_autoscaler_v2() -> dict[str, str]:
    """Its status says which launches failed, but only its log has the cloud's error."""
    launches = ray_internals.failed_launches_v2(_TIMEOUT_SECONDS)
    failing = {node_type for node_type, when in launches if _is_recent(when)}
    logged = dict(_LOGGED_FAILURE.findall(_log_tail())) if failing else {}  # the last of each type
    return {name: _CLOUD_ERROR.sub(r"\1: \2", logged.get(name, "")) for name in failing}


def _is_recent(timestamp: float) -> bool:
    return time.time() - timestamp < _RECENT_SECONDS


def _log_tail() -> str:
    """The end of the autoscaler's log, or nothing if this node is not the head."""
    try:
        with ray_internals.autoscaler_log().open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
            return log.read().decode(errors="replace")
    except OSError:
        return ""
