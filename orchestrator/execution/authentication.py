"""Presenting the token of a cluster that someone else has started."""

import os
from pathlib import Path

TOKEN_ADVICE = (
    "Put the cluster's token in ~/.ray/auth_token or RAY_AUTH_TOKEN; "
    "if it runs without one, set RAY_AUTH_MODE=disabled."
)


def token_environment() -> dict[str, str]:
    """Before 2.61, Ray ignores a token that is there unless it is told to use it."""
    named = {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys()
    if named or Path("~/.ray/auth_token").expanduser().exists():
        return {"RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token")}
    return {}
