from dataclasses import asdict

import click

from orchestrator.cli.options import json_option


@click.command("predict")
@click.argument("name")
@click.argument("images", nargs=-1, required=True)
@json_option
def command(name: str, images: tuple[str, ...], as_json: bool) -> None:
    """Label image files, or folders of them, with a sweep's winner."""
    from orchestrator import api
    from orchestrator.cli import terminal
    from trainables.data.files import find_images

    files = find_images(images)  # before loading the model, so a bad path fails at once
    predictions = api.load_winner(name).predict(*files)
    if as_json:
        terminal.show_json([asdict(each) for each in predictions])
        return
    for each in predictions:
        label = each.label if isinstance(each.label, str) else "; ".join(each.label) or "(none)"
        click.echo(f"{click.format_filename(each.image)}\t{label}\t{each.confidence:.1%}")
