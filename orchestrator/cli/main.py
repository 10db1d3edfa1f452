"""The `sweep` command. Commands import what they need when they run, so `--help` is instant."""

import io
import os
import pkgutil
import sys
from pathlib import Path
from typing import Any

import click

from orchestrator.collector import collect_rarely
from orchestrator.platforms import refuse_windows
from trainables.errors import SweepError

_COMMANDS = Path(__file__).with_name("commands")


def _ignore_the_locale() -> None:
    """Files and their names are UTF-8 everywhere. What a terminal cannot show is escaped."""
    if sys.getfilesystemencoding() != "utf-8" and os.environ.get("PYTHONUTF8") != "1":
        # Python fixes this when it starts. Workers inherit it; the terminal keeps its own encoding.
        os.environ.setdefault("PYTHONIOENCODING", f"{sys.getfilesystemencoding()}:backslashreplace")
        arguments = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, arguments, {**os.environ, "PYTHONUTF8": "1"})
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


class _Commands(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        _ignore_the_locale()
        collect_rarely()
        return super().__call__(*arguments, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules([str(_COMMANDS)])]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return pkgutil.resolve_name(f"orchestrator.cli.commands.{cmd_name}:command")

    def invoke(self, ctx: click.Context) -> Any:
        try:
            refuse_windows()  # before the command is imported
            return super().invoke(ctx)
        except SweepError as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(error.exit_status)
        except KeyboardInterrupt as interruption:
            sys.exit(getattr(interruption, "exit_status", 130))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="metenet-sweep")
def main() -> None:
    """Find the right model for your images, with cross-validated numbers you can defend.

    Try `sweep run quickstart`, then `sweep report`. Sweeps are kept in ./sweeps, or in SWEEP_HOME.
    """


if __name__ == "__main__":
    main()
