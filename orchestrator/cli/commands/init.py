from contextlib import closing

import click


@click.command("init")
@click.argument("path")
def command(path: str) -> None:
    """Inspect your images and write a study for them here.

    PATH is a folder per class, a CSV manifest or an .npz file.
    """
    from orchestrator import api
    from orchestrator.cli import terminal
    from orchestrator.cli.live import make_observer

    with closing(make_observer()) as observer:
        file, findings = api.init(path, observer.decoding)
    words = ("run", f"./{file.name}" if file.name.startswith("-") else file.name, "--time", "20m")
    first = "Mend the problems above, then" if findings.problems else "Next"
    terminal.show(str(findings), "", f"Wrote {file.name}. {first}: {terminal.command_line(*words)}")
