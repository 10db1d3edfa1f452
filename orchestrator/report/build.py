"""From sweeps in MLflow to a folder of files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.report.document import (
    Attachment,
    Block,
    Figure,
    Listing,
    Section,
    Table,
    Text,
    assign_file_names,
)
from orchestrator.report.figures.canvas import render_all
from orchestrator.report.folder import ReportFolder
from orchestrator.report.formats import csv, html, latex, markdown
from orchestrator.report.results import Options, ReportedSweep, Results, SweepRecord, Winner
from orchestrator.report.sections import (
    ablation,
    classes,
    comparison,
    confidence,
    data,
    errors,
    frozen,
    generalisation,
    overview,
    pictures,
    search,
    training,
    validation,
)
from orchestrator.report.stats.threshold import check_max_leakage
from orchestrator.spreadsheets import csv_text

# In the order of the page. A section without blocks is left out.
ACROSS_SWEEPS = (comparison, ablation, generalisation, validation, frozen, overview, data)
PER_WINNER = (training, classes, confidence, errors, pictures)


@dataclass(frozen=True)
class Report:
    folder: Path
    document: Section

    @property
    def page(self) -> Path:
        return self.folder / "report.html"


def write_report(find: Callable[[], Sequence[SweepRecord]], out: Path, options: Options) -> Report:
    """`find` fetches the sweeps, once the other arguments are known to be good."""
    if options.max_leakage is not None:
        check_max_leakage(options.max_leakage)
    folder = ReportFolder(out)
    document = compose(Results(find(), options))
    folder.replace(files_of(document))
    return Report(folder.path, document)


def compose(results: Results) -> Section:
    sections = [module.section(results) for module in ACROSS_SWEEPS]
    sections += [_sweep_section(sweep, results) for sweep in results.sweeps]
    document = Section("Results", list(overview.warnings(results)), sections)
    assign_file_names(document)
    return document


def _sweep_section(sweep: ReportedSweep, results: Results) -> Section:
    parts, opening = [search.section(sweep, results)], list[Block](overview.introduction(sweep))
    if isinstance(sweep, Winner):
        parts += [module.section(sweep, results) for module in PER_WINNER]
    if sweep not in results.illustrated:
        opening.append(Text("To draw its figures, report on it alone, or add --all-figures."))
        for part in parts:
            part.blocks = [block for block in part.blocks if not isinstance(block, Figure)]
    return Section(f"Sweep {sweep.name}", opening, parts, folded=len(results.sweeps) > 1)


def files_of(document: Section) -> dict[str, bytes]:
    """Each file's content, by its path within the report's folder."""
    files: dict[str, bytes] = {}
    for block in document.all_blocks():
        match block:
            case Table(name):
                files[f"tables/{name}.csv"] = csv.table(block).encode()
                files[f"tables/{name}.tex"] = latex.table(block).encode()
            case Listing(name):
                files[f"tables/{name}.csv"] = csv_text([block.header, *block.rows]).encode()
            case Attachment(name):
                files[f"studies/{name}.yaml"] = block.content.encode()
    figures = [block for block in document.all_blocks() if isinstance(block, Figure)]
    for figure, (png, pdf) in zip(figures, render_all([f.draw for f in figures]), strict=True):
        files |= {f"figures/{figure.name}.png": png, f"figures/{figure.name}.pdf": pdf}
    files["report.md"] = markdown.page(document).encode()
    files["report.html"] = html.page(document, files).encode()
    return files
