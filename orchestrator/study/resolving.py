"""Checking one sweep's merged document, and filling in its defaults."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from orchestrator.study.files import Document
from orchestrator.study.functions import without_folders
from orchestrator.study.schema import SIZE, Study
from orchestrator.study.space import Choices, Dimension, Range, dimension_of
from trainables.data.spec import DataSpec
from trainables.errors import InputError, invisible, nearest
from trainables.models.catalogue import options_class
from trainables.settings import Settings
from trainables.training.recipe import Recipe

_NEVER_SEARCHED = ("model.name", "train.epochs")


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where an input error lies: in which file, variant or key."""
    try:
        yield
    except ValidationError as error:
        raise InputError(_explain(error, place)) from None
    except InputError as error:
        raise InputError(f"{place}: {error}" if place else str(error)) from None


def resolve(document: Document) -> Study:
    if "data" not in document:
        raise InputError("data: this section is required, for example `data: {name: cifar10}`")
    if "name" not in document.get("model", {}):
        raise InputError("model.name: this key is required, for example `model: {name: metenet}`")
    with within("data"):
        data = DataSpec.model_validate(document["data"])
    with within("model.name"):
        if not isinstance(name := document["model"]["name"], str):
            raise InputError("this must be one name. Compare models through `variants`.")
        kind = options_class(name)
    model, options = _section("model", document["model"], kind, {})
    # Standard photos may be mirrored. In a user's images, text or left and right may matter.
    defaults = {"flip": data.name is not None and data.mirrorable} | options.recipe_defaults()
    train, _ = _section("train", document.get("train", {}), Recipe, defaults)
    if not kind.has_epochs:  # ignore `train`, which is there for other variants
        train, _ = _section("train", {}, Recipe, defaults)
    train, functions = without_folders(train)
    with within(""):
        filled = {"model": model, "train": train, "functions": functions}
        study = Study.model_validate(document | filled)
    scores = study.published.scores if study.published else {}
    if percent := [name for name, score in scores.items() if score > 1 and name != "loss"]:
        raise InputError(f"published.scores.{percent[0]}: write a fraction, such as 0.8655")
    if study.search.sampler == "grid" and not study.space.finite:
        raise InputError("search.sampler: a grid needs a `step` on every range of fractions")
    if study.is_portfolio:
        _check_portfolio(study)
    return study


def _check_portfolio(study: Study) -> None:
    if study.model["name"] != "features" or not study.space.finite:
        raise InputError(
            "search.sampler: a portfolio is for the model `features`, with choices in place of "
            "ranges of fractions"
        )
    sizes = study.space.dimensions.get(SIZE)
    if not all(isinstance(each, int) for each in getattr(sizes, "choices", ())):
        raise InputError("model.input_size: each of a portfolio's choices must be one number")


def with_class_weights(document: Document) -> Document:
    """Copy `train.class_weights` to a `features` model, which ignores the `train` section."""
    model, train = document.get("model", {}), document.get("train", {})
    if model.get("name") != "features" or "class_weights" not in train:
        return document
    return document | {"model": {"class_weights": train["class_weights"]} | model}


def _section(name: str, given: Document, kind: Any, defaults: Document) -> tuple[Document, Any]:
    """The section with all its keys, and its settings at the first candidate."""
    searched: dict[str, Dimension] = {}
    for key, value in given.items():
        with within(f"{name}.{key}"):
            if (dimension := dimension_of(value)) is not None:
                if f"{name}.{key}" in _NEVER_SEARCHED:
                    raise InputError("this cannot be searched. Compare values through `variants`.")
                searched[key] = _with_default(dimension, defaults.get(key, _default(kind, key)))
    first = defaults | given | {key: each.default for key, each in searched.items()}
    with within(name):
        settings = kind.model_validate(first)
        values = settings.model_dump(mode="json")
        for key, dimension in searched.items():
            values[key] = _typed(dimension, key, first, kind)
    return values, settings


def _default(kind: type[Settings], key: str) -> Any:
    return kind.model_fields[key].default if key in kind.model_fields else ...


def _with_default(dimension: Dimension, usual: Any) -> Dimension:
    if "default" in dimension.model_fields_set and dimension.default in dimension:
        return dimension
    default = usual if usual in dimension else dimension.middle()
    return dimension.model_copy(update={"default": default})


def _typed(dimension: Dimension, key: str, first: Document, kind: type[Settings]) -> Document:
    """Validate a range's ends or each choice, and convert them to the key's type, as 0 to 0.0."""

    def typed(value: Any) -> Any:
        return kind.model_validate(first | {key: value}).model_dump(mode="json")[key]

    if isinstance(dimension, Choices):
        choices = [typed(each) for each in dimension.choices]
        return Choices(choices=choices, default=typed(dimension.default)).model_dump()
    ends = {end: typed(getattr(dimension, end)) for end in ("low", "high", "default")}
    if dimension.step is not None and dimension.count > 1:
        typed(dimension.point(1))
    return Range.model_validate(dimension.model_dump() | ends).model_dump(exclude_defaults=True)


def _explain(error: ValidationError, place: str) -> str:
    by_key: dict[str, list[ErrorDetails]] = {}
    for problem in error.errors():
        # A union adds the name of each alternative to the path.
        path = [str(part) for part in problem["loc"] if not _names_a_type(str(part))]
        by_key.setdefault(".".join(filter(None, [place, *path])), []).append(problem)
    return "\n".join(
        ": ".join(filter(None, [key, _sentence(problems, place in ("model", "train"))]))
        for key, problems in by_key.items()
    )


def _sentence(problems: list[ErrorDetails], searchable: bool) -> str:
    last, value = problems[-1], problems[-1]["input"]
    if last["type"] == "missing":
        return "this key is required"
    if last["type"] == "value_error":
        return last["msg"].removeprefix("Value error, ")
    wanted = " or ".join(dict.fromkeys(problem["msg"] for problem in problems))
    sentence = wanted.replace("or Input should be", "or").removeprefix("Input ")
    sentence += f" (got {value!r:.80})."
    if last["type"] == "literal_error":
        valid = last["ctx"]["expected"].split("'")[1::2]
        return f"{sentence} {nearest(str(value), valid)}".strip()
    if searchable and isinstance(value, list):
        return f"{sentence} To search these, write {{choices: {value!r:.80}}}."
    return f"{sentence} {invisible(value) if isinstance(value, str) else ''}".strip()


def _names_a_type(part: str) -> bool:
    return "[" in part or part in (
        "int",
        "float",
        "str",
        "constrained-float",
        "constrained-int",
        "constrained-str",
    )
