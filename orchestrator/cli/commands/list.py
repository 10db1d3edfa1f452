import click


@click.command("list")
def command() -> None:
    """List the shipped studies and the workspace's sweeps."""
    from orchestrator.cli import terminal
    from orchestrator.state.workspace import Workspace
    from orchestrator.study.files import read_study, shipped_studies
    from orchestrator.wording import score_text

    studies = [(name, read_study(file)["description"]) for name, file in shipped_studies().items()]
    terminal.show(terminal.table(["Shipped study", "What it does"], studies), "")

    workspace, rows = Workspace.default(), []
    for folder in workspace.folders():
        state = folder.state()
        best, metric = state.best(), state.about.metric
        scores = (best.mean, (best.test or {}).get(metric)) if best else (None, None)
        cells = ["" if score is None else score_text(metric, score) for score in scores]
        status = state.sweep_status(folder.alive)
        rows.append([folder.name, status, str(len(state.candidates)), metric, *cells])
    header = ["Sweep", "State", "Candidates", "Metric", "Validation", "Test"]
    terminal.show(terminal.table(header, rows) if rows else f"No sweeps in {workspace.root} yet.")
    for name in dict.fromkeys(folder.name for folder in workspace.being_deleted()):
        finish = terminal.command_line("delete", name)
        finish += " (which deletes the present one too)" if workspace.folder(name).exists else ""
        click.echo(f"An earlier {name} is not fully deleted. To finish: {finish}", err=True)
