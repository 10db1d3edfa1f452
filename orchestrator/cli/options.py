"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

_COUNT = click.IntRange(min=1)

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

_REQUEST_OPTIONS = (
    click.argument("studies", nargs=-1, required=True),
    click.option("--candidates", type=_COUNT, metavar="N", help="How many candidates to try."),
    click.option("--folds", type=_COUNT, metavar="K", help="Folds; 1 means one split."),
    click.option("--epochs", type=_COUNT, metavar="E", help="The full length of training."),
    click.option("--time", metavar="30m", help="A deadline for the whole command."),
    click.option(
        "--repeats", type=_COUNT, default=1, metavar="N", help="Train each winner with N seeds."
    ),
    click.option(
        "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a study's key."
    ),
    click.option("--only", multiple=True, metavar="VARIANT", help="Run just this variant."),
    click.option("--name", help="Name the sweep, instead of after the study's file."),
    click.option("--slots", type=_COUNT, metavar="N", help="Trials at once. Default: what fits."),
    click.option("--gpus", type=click.IntRange(min=0), metavar="N", help="Use so many GPUs."),
)


def request_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """What to run, for `run` and `submit`."""
    for option in reversed(_REQUEST_OPTIONS):
        command = option(command)
    return command
