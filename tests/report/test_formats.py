"""A user's text stays text everywhere."""

import csv
import io
import os
import re
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from orchestrator.report.build import files_of
from orchestrator.report.figures import canvas
from orchestrator.report.figures.canvas import render
from orchestrator.report.figures.pictures import kernels
from orchestrator.report.formats import latex, markdown
from orchestrator.wording import printable
from tests.report.made import NASTY, Read, candidate, made
from trainables.evidence import Pictures


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.add(data)


def with_pictures(sweep):
    rows = np.arange(len(sweep.evidence.ids))
    thumbnails = np.random.default_rng(0).integers(0, 255, (len(rows), 6, 9, 3), np.uint8)
    return replace(sweep, pictures=Pictures(rows, thumbnails, 0, np.array([]), np.empty(0)))


@pytest.fixture(scope="module")
def files():
    cited = {"source": NASTY[2], "scores": {"f1": 0.5}}
    sweep = made("../..", NASTY, data=NASTY[1], description=NASTY[3], published=cited)
    return files_of(Read(with_pictures(sweep)).document)


def test_html_needs_nothing_else_and_shows_names_as_they_are(files):
    page = Page(files["report.html"].decode())
    assert {*map(printable, NASTY)} <= page.texts
    assert not page.tags & {"script", "link"}
    assert all(each.startswith(("#", "data:image/png")) for each in page.addresses)


def test_markdown_renders_names_as_they_are_and_links_only_to_its_files(files):
    page = Page(MarkdownIt().enable("table").render(files["report.md"].decode()))
    assert {*map(printable, NASTY)} <= page.texts
    assert not page.tags & {"script", "em", "code"}
    assert page.addresses and {*page.addresses} <= files.keys()


@pytest.mark.parametrize(
    "text", ["1. one", "- dash", "---", "# title", "> quote", "&amp;", "~~a~~"]
)
def test_markdown_paragraphs_stay_paragraphs(text):
    page = Page(MarkdownIt().enable("strikethrough").render(markdown.escape(text)))
    assert (page.tags, page.texts) == ({"p"}, {text, "\n"})


def test_csv_has_no_formulas(files):
    tables = [content.decode() for name, content in files.items() if name.endswith(".csv")]
    values = {value for each in tables for row in csv.reader(io.StringIO(each)) for value in row}
    assert {"'=1+1", NASTY[4]} <= values
    assert not any(value.startswith(("=", "+", "-", "@")) for value in values)


def test_file_names_are_plain(files):
    assert all(re.fullmatch(r"([a-z]+/)?[a-z0-9][a-z0-9-]*\.[a-z]+", name) for name in files)


def test_latex_escapes():
    assert latex.escape(r"a_b 5% \x é--") == r"a\_b 5\% {\textbackslash}x \'e-{}-"
    assert latex.escape("ű") == r"\H{u}"
    assert all(f"[U+{ord(each):04X}]" in latex.escape(each) for each in "ąЖ猫")


@pytest.mark.parametrize(("classes", "multilabel"), [(2, False), (100, False), (6, True)])
def test_nothing_is_cut_off_at_a_figures_edge(classes, multilabel):
    names = [f"A Rather Wide Name of Class {at}" for at in range(classes)]
    report = Read(with_pictures(made(classes=names, multilabel=multilabel)))
    for name in ("one-confusion", "one-roc", "one-mistakes"):
        png, pdf = render(report.figures[name].draw)
        pixels = np.array(Image.open(io.BytesIO(png)).convert("L"))
        assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255, name
        assert pixels.min() < 100 and pdf.startswith(b"%PDF")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_booktabs_alone(files, tmp_path):
    long = Read(made(classes=[f"[{at}]" for at in range(100)]), made("b", data="b"))
    tables = [content.decode() for name, content in files.items() if name.endswith(".tex")]
    characters = [latex.escape(f"a{chr(code)}b") for code in range(0x2300)]
    body = "\n\n".join([*tables, *map(latex.table, long.tables.values()), *characters])
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert r"Overfull \vbox" not in done.stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_opens_in_chromium(files, tmp_path):
    (tmp_path / "report.html").write_bytes(files["report.html"])
    command = ["chromium", "--headless", "--disable-gpu", "--disable-background-networking"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    command += [f"--user-data-dir={tmp_path}/profile", "--dump-dom"]
    command += [(tmp_path / "report.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert {*map(printable, NASTY)} <= Page(dom).texts
    assert dom.count("<img ") == sum(name.endswith(".png") for name in files)


def test_search_figures_draw_with_conditional_and_unusual_values():
    train = {
        "epochs": 3,
        "optimizer": {"choices": ["adam", "sgd"], "default": "adam"},
        "momentum": {"low": 0.5, "high": 0.99, "log": True, "default": 0.9},
        "patience": {"choices": [None, 2], "default": None},
    }
    params = [{"train.optimizer": "adam", "train.patience": each} for each in (None, 2)]
    candidates = [candidate(0, params[0], [0.8, 0.7, 0.9]), candidate(1, params[1], [], "pruned")]
    report = Read(made(train=train, candidates=candidates).changed(metric="loss"))
    panels = report.figures["one-parameters"].draw().axes
    points = {a.get_xlabel(): sum(len(c.get_offsets()) for c in a.collections) for a in panels}
    assert points == {"train.optimizer": 2, "train.patience": 2, "train.momentum": 0}
    assert render(report.figures["one-parameters"].draw)[0].startswith(b"\x89PNG")
    assert list(report.figures["one-progress"].draw().axes[0].lines[0].get_ydata()) == [0.3] * 3


def test_figures_are_the_same_from_several_processes(monkeypatch):
    tiles = [partial(kernels, np.random.default_rng(n).random((4, 3, 3, 3))) for n in range(2)]
    alone = canvas.render_all(tiles)
    monkeypatch.setattr(canvas, "_FIGURES_PER_PROCESS", 1)
    assert [png for png, _ in canvas.render_all(tiles)] == [png for png, _ in alone]
    assert alone[0] != alone[1]
