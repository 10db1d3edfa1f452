from contextlib import closing

import click


@click.command("export")
@click.argument("name")
@click.option("--out", required=True, type=click.Path(dir_okay=False), metavar="FILE.onnx")
@click.option("--int8", is_flag=True, help="Quantise on training images, and compare.")
@click.option(
    "--max-leakage",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Add a confidence threshold above which at most this share of answers is wrong.",
)
@click.option("--data", metavar="PATH", help="Where your images are now, if they have moved.")
def command(name: str, out: str, int8: bool, max_leakage: float | None, data: str | None) -> None:
    """Write a sweep's winner as ONNX, with its preprocessing and class names."""
    from orchestrator import api
    from orchestrator.cli import terminal
    from orchestrator.cli.live import make_observer
    from orchestrator.wording import latency_text

    with closing(make_observer()) as observer:
        result = api.export(name, out, int8, max_leakage, data, observer.decoding)
    shares = [
        s for s in ("accuracy", "coverage", "leakage") if getattr(result.files[0], s) is not None
    ]
    rows = [
        [each.precision, f"{each.bytes / 1e6:.2f} MB", latency_text(each.latency_ms)]
        + [f"{getattr(each, share):.2%}" for share in shares]
        for each in result.files
    ]
    header = ["Precision", "Size", "CPU latency", *(f"Test {share}" for share in shares)]
    terminal.show(
        terminal.table(header, rows),
        f"In float32 its probabilities are within {result.difference:.1e} of PyTorch's.",
    )
    if result.threshold is not None:
        terminal.show(f"Threshold {result.threshold:.4f}: the output `accepted` applies it.")
    if max_leakage is not None and (result.files[-1].leakage or 0) > max_leakage:
        terminal.show(
            "Warning: leakage on the test images is above the limit, which was certified on the "
            "folds' own models. Measure it on more labelled images before you rely on it."
        )
    terminal.show(f"Wrote {out} ({result.files[-1].precision}).")
