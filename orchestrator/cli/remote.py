"""The client for `submit`, and for `show` and `stop` with `--address`."""

import json
import shlex
from dataclasses import dataclass, field
from typing import Any

import click

from orchestrator.cli import terminal
from orchestrator.cli.leaderboard import ROWS, show_sweeps
from orchestrator.execution.submitting import Head
from orchestrator.state.summary import Summary
from orchestrator.state.workspace import Workspace, owner
from orchestrator.tracking.location import Location
from trainables.errors import InputError, SweepError

_RAY_PREAMBLE = "Running entrypoint for job "
_RESULT = '{"sweeps": '


def hosted_command(*words: str) -> str:
    """The command to run on the head. It names any tracking server, but never its credentials."""
    location = Location.of(Workspace.default())
    server = str(location) if location.uri.startswith(("http://", "https://")) else ""
    module = "orchestrator.cli.hosted"
    return shlex.join(["exec", "python3", "-P", "-m", module, owner(), server, *words])


@dataclass
class Transcript:
    """Sorts a Ray job's log into Ray's own preamble, the command's progress and its JSON result."""

    echo: bool = False
    lines: list[str] = field(default_factory=list)
    result: dict[str, Any] | None = None
    begun: bool = False

    def take(self, line: str) -> None:
        if not self.begun:
            self.begun = line.startswith(_RAY_PREAMBLE)
        elif line.startswith(_RESULT):
            self.result = json.loads(line)
        elif self.echo:
            click.echo(line, err=True)
        else:
            self.lines.append(line)

    def show(self, as_json: bool, rows: int = ROWS) -> None:
        if self.result is None:
            return
        sweeps = self.result["sweeps"]
        if as_json:
            terminal.show_json(self.result)
        else:
            ran = [each for each in sweeps if each["state"] != "unavailable"]
            show_sweeps([Summary.model_validate(each) for each in ran], False, rows=rows)


def ask(address: str, *words: str) -> Transcript:
    """Run a short command in your workspace on the head."""
    head, transcript = Head(address), Transcript()
    job = head.start(hosted_command(*words))
    status = head.follow(job, transcript.take)
    head.forget(job)
    if status:
        text = "\n".join(transcript.lines).removeprefix("Error: ")
        raise (InputError if status == 2 else SweepError)(f"on the head: {text}")
    return transcript
