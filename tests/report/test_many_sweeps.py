"""A report on many sweeps leads with the answer, and fits a terminal."""

from orchestrator.cli.verdict import show_verdict
from tests.report.made import Read, made


def nine():
    return [made(f"a-long-study/variant-{n}", skill=1 + n / 4, parameters=n + 1) for n in range(9)]


def test_only_the_recommended_sweep_gets_figures_unless_all_are_wanted():
    def illustrated(report):
        return [name for name in report.figures if name.endswith("-roc")]

    report = Read(*nine())
    assert illustrated(report) == ["a-long-study-variant-8-roc"]
    assert {"size-digits", "latency-digits"} <= report.figures.keys()
    assert sum(name.endswith("-classes") for name in report.tables) == 9
    shown = [each.title for each in report.document.sections if not each.folded and [*each.walk()]]
    assert shown == ["Comparison"]
    assert len(illustrated(Read(*nine(), all_figures=True))) == 9


def test_the_terminal_gets_what_fits(capsys):
    show_verdict(Read(*nine()).document)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 100 and len(lines) < 30
    assert lines[0].startswith("a-long-study/variant-8 is recommended")
    assert "more columns in tables/comparison-digits.csv" in lines[-2]


def test_top_5_is_shown_only_with_many_classes():
    def titles(classes):
        return Read(made(classes=list(map(str, range(classes))))).tables["comparison-digits"].header

    assert "Top-5 accuracy" not in titles(10) and "Top-5 accuracy" in titles(20)


def test_frozen_features_that_a_deadline_left_without_a_complete_candidate_are_reported():
    sweep = made(origin="frozen", model={"name": "features", "backbone": "resnet18"}, train={})
    cut = sweep.summary.candidates[0].model_copy(update={"rung_scores": [], "rung_seconds": []})
    report = Read(sweep.changed(candidates=[cut]))
    assert "frozen-auc-digits" in report.tables and "frozen-configurations" not in report.tables
