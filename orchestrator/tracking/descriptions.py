"""The descriptions of a sweep and of its winner, in Markdown, and keeping what people add."""

import re
from dataclasses import dataclass

from orchestrator.scores.baseline import baseline_warning
from orchestrator.state.summary import Best, Summary
from orchestrator.tracking import links, views
from orchestrator.wording import metric_name, params_text, plural, score_text, shortened_text

LONGEST = 8000  # MLflow's limit on a tag, which is what a description is
_LONGEST_TEXT = 600  # of any one text of the user's in it
_MOST_CLASSES = 100
# What the UI's Markdown would act on. An underscore or colon within plain words is left alone.
_MARKUP = re.compile(r"[\\`*\[\]<>&#|~@$¨\r\n]|(?<![^\W_])_|_(?![^\W_])|:(?! )|(?<=www)\.|^[-+=\s]")
_PROGRESS = re.compile(
    r"\*\*(Running|Interrupted)\*\*, at [\d,]+ candidates?\.( Candidate \d+ leads, .*? folds?\.)?"
)


@dataclass(frozen=True)
class Pages:
    """The ids that a description links to."""

    experiment: str
    sweep_run: str
    winner_run: str | None = None
    model: str | None = None


def sweep_description(summary: Summary, pages: Pages) -> list[str]:
    """Its paragraphs. The UI folds all but two lines of a long one away, so links come first."""
    best, experiment, figure = summary.best, pages.experiment, ""
    headline, details = f"**{summary.state.capitalize()}.**", []
    if summary.state in ("running", "interrupted"):
        headline = _progress(summary)
    elif summary.error:
        details.append(_text(summary.error.splitlines()[0]))
    if best is not None and pages.winner_run and pages.model:
        winner = f"[candidate {best.number}]({links.run_page(experiment, pages.winner_run)})"
        winner = f"**Winner: {winner}.** {_test_score(summary, best)}"
        winner += f"[Load its model]({links.model_page(experiment, pages.model)})"
        if summary.state == "finished":
            headline = winner
        else:  # an extension has not yet found its own
            details.append(f"Until now: {winner}")
        values = f"Its values: {_text(params_text(best.params))}. " if best.params else ""
        details += [values + _validation_score(summary, best), *_warnings(summary, best)]
        figure = f"/figures/winner-{best.number}-confusion.png"
    candidates, folds = views.candidates_key(summary), views.folds_key(summary)
    places = {
        "Leaderboard": links.saved_view(experiment, candidates),
        "Score by parameter": links.saved_view(experiment, candidates, charts=True),
        "Curves": links.saved_view(experiment, folds, charts=True),
        "Figures": links.run_page(experiment, pages.sweep_run, f"artifacts{figure}"),
        "Compare sweeps": links.saved_view(experiment, views.sweeps_key(summary)),
    }
    menu = " · ".join(f"[{name}]({link})" for name, link in places.items())
    return [headline, menu, *details, *filter(None, [_text(summary.study.description)])]


def model_description(summary: Summary, pages: Pages) -> list[str]:
    assert summary.best is not None
    sweep = f"[{_text(summary.name)}]({links.run_page(pages.experiment, pages.sweep_run)})"
    classes = ", ".join(summary.classes[:_MOST_CLASSES])
    return [
        f"**The winner of {sweep}**: candidate {summary.best.number}.",
        _test_score(summary, summary.best) + _validation_score(summary, summary.best),
        *_warnings(summary, summary.best),
        f"{plural(len(summary.classes), 'output')}, in this order: {_text(classes)}. "
        "The model's metadata lists them under `classes`.",
        "```python\n"
        f'model = mlflow.pyfunc.load_model("models:/{pages.model}")\n'
        "probabilities = model.predict(images)  # uint8 (N, H, W, C), of any size\n"
        "```",
    ]


def former_description(summary: Summary, pages: Pages) -> list[str]:
    sweep = f"[{_text(summary.name)}]({links.run_page(pages.experiment, pages.sweep_run)})"
    return [f"**No longer the winner.** An extension of {sweep} has made a better model."]


def _progress(summary: Summary) -> str:
    text = f"**{summary.state.capitalize()}**, at {plural(len(summary.candidates), 'candidate')}."
    if not (ranked := summary.ranked()) or not (scores := ranked[0].rung_scores):
        return text
    score = f"{metric_name(summary.metric)} {score_text(summary.metric, scores[-1])}"
    rung = summary.rungs[len(scores) - 1]
    return f"{text} Candidate {ranked[0].number} leads, with {score} after {rung}."


def _test_score(summary: Summary, best: Best) -> str:
    if (score := (best.test or {}).get(metric := summary.metric)) is None:
        return ""
    images = plural(summary.scored_images, "image")
    return f"Test {metric_name(metric)} **{score_text(metric, score)}** on {images}. "


def _validation_score(summary: Summary, best: Best) -> str:
    metric, folds = summary.metric, len(best.folds)
    spread = f" ± {score_text(metric, best.std)} over {folds} folds" if folds > 1 else ""
    return f"It won on validation {metric_name(metric)}, {score_text(metric, best.mean)}{spread}."


def _warnings(summary: Summary, best: Best) -> list[str]:
    warnings = [f"It {shortened_text(best.shortened)}"] if best.shortened else []
    if best.baseline is not None and not best.baseline.beaten:
        warnings.append(f"It {baseline_warning(summary, best.baseline)}")
    return list(map(_text, warnings))


def _text(text: str) -> str:
    """As plain text. The UI shows some backslash escapes as they are, but never an entity."""
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", text)


def with_notes(paragraphs: list[str], current: str, written: list[str]) -> tuple[str, list[str]]:
    """The new description, and those of `paragraphs` that fit into it.

    `current` is what MLflow has. Whatever it holds beyond the paragraphs last `written` is
    someone's note, and is kept whole.
    """
    notes = current.replace("\r\n", "\n")
    for paragraph in written:
        notes = _without(paragraph, notes)
    # An editor that was opened during a run saves the headline that it was opened with.
    notes = re.sub(r"\n{3,}", "\n\n", _PROGRESS.sub("", notes))
    fitting = list(paragraphs)
    while True:
        # The first two are lines of one paragraph, so that both stay in sight.
        parts = ["\n".join(fitting[:2]), *fitting[2:], notes.strip()]
        description = "\n\n".join(filter(None, parts))
        if len(description) <= LONGEST or not fitting:
            return description, fitting
        fitting.pop()


def _without(paragraph: str, text: str) -> str:
    """A note may share a line with one of our paragraphs, or happen to quote a short one."""
    text, found = re.subn(f"^{re.escape(paragraph)}$", "", text, count=1, flags=re.MULTILINE)
    unmistakable = any(mark in paragraph for mark in ("**", "](", "\\", "±", "```"))
    return text.replace(paragraph, "", 1) if unmistakable and not found else text


def written_by_0_2(description: str, summary: Summary) -> list[str]:
    """The paragraphs that version 0.2 wrote into a sweep's description. It kept no list of them."""
    number, escaped = r"(\\-)?\d+\\\.\d+(\\%)?", r"(\\.|[^\\\s])+"
    own = re.escape(re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", summary.study.description))
    patterns = [
        rf"^Winner\\: candidate \d+(\\, {escaped}\\={escaped})*",
        rf"^(Validation|Test) {escaped}\\: {number}",
        r"^(no candidate could be trained|the first \d+ candidates all failed)\\: .*",
        f"^{own}",
    ]
    return [found[0] for found in re.finditer("|".join(patterns), description, re.MULTILINE)]
