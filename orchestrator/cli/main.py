"""The `sweep` command. Commands import what they need when they run, so `--help` is instant."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

import click

from orchestrator.collector import collect_rarely
from trainables.errors import SweepError

_COMMANDS = Path(__file__).with_name("commands")


class _Commands(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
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
