"""From a study's name or file to its sweeps."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.study.files import Document, find_study, read_study
from orchestrator.study.merging import (
    SECTIONS,
    merge,
    override_layer,
    with_absolute_paths,
    with_reading_keys,
)
from orchestrator.study.resolving import resolve, with_class_weights, within
from orchestrator.study.schema import Study, StudyFile, Variant
from trainables.errors import InputError, suggestion

MAX_NAME_BYTES = 80
_SUFFIXES = (".yaml", ".yml")
WINNING_BACKBONE = "backbone"  # as a model's name: that of the frozen features that `from` names

# A sweep's name -> its winner's `model` and `train` sections, or None without a winner.
WinnerLookup = Callable[[str], Document | None]


@dataclass(frozen=True)
class Sweep:
    """One search: a study, or one variant of it."""

    name: str
    study: Study
    given: frozenset[str]  # the dotted keys that the user set, rather than left to a default
    uses_spare_time: bool = False  # it fine-tunes its parent's backbone, if any time is left

    @property
    def variant(self) -> str | None:
        return self.name.partition("/")[2] or None


@dataclass(frozen=True)
class Loader:
    winner_of: WinnerLookup = lambda name: None
    beside: Mapping[str, Path] = field(default_factory=dict)  # the command's studies, by name
    only: Collection[str] = ()  # the variants to load; overrides need not suit the others

    def load(
        self, file: Path, name: str | None = None, overrides: Mapping[str, Any] = {}
    ) -> list[Sweep]:
        name = checked_name(file.stem if name is None else name)
        with within(str(file)):
            base, variants = _read(file, name)
            sweeps, loader = [], replace(self, beside={**self.beside, name: file})
            for variant, layer in variants.items():
                if self.only and variant and {variant, f"{name}/{variant}"}.isdisjoint(self.only):
                    continue
                with within("" if variant is None else f"variant {variant}"):
                    full = name if variant is None else f"{name}/{checked_name(variant)}"
                    document = loader._document(file, [base, layer], ())
                    flags = override_layer(document, dict(overrides))
                    with within("--set"):
                        Variant.model_validate(flags)
                    flags = with_absolute_paths(with_reading_keys(document, flags), Path())
                    document = self._apply_layer(document, flags, file, ())
                    document = with_class_weights(document)
                    given = {f"{s}.{key}" for s in SECTIONS for key in document.get(s, {})}
                    if spare := _names_backbone(layer):  # once it has begun, it keeps its own
                        given -= {"model.name", "model.input_size"}
                    sweeps.append(Sweep(full, resolve(document), frozenset(given), spare))
            return sweeps

    def _document(self, file: Path, layers: list[Document], trail: tuple[str, ...]) -> Document:
        document: Document = {}
        for layer in layers:
            document = self._apply_layer(document, layer, file, trail)
        return document

    def _apply_layer(
        self, base: Document, layer: Document, file: Path, trail: tuple[str, ...]
    ) -> Document:
        """Merge `layer` over `base` and over what its `from` inherits. `trail` detects cycles."""
        layer = dict(layer)
        if (parent := layer.pop("from", None)) is not None:
            with within(f"from: {parent}"):
                base = base | self._inherit(parent, file, trail)
            if base["model"]["name"] == "ensemble":
                raise InputError(f"from: {parent} is an ensemble. Name one of its members' sweeps.")
        if _names_backbone(layer):
            layer["model"] = _backbone_of(base) | _without_name(layer["model"])
        return merge(base, layer)

    def _inherit(self, parent: str, file: Path, trail: tuple[str, ...]) -> Document:
        if parent in trail:
            raise InputError("these studies take their values from each other in a circle")
        name, study, variant = parse_parent(parent)
        if (sections := self.winner_of(name)) is not None:
            return sections | {"inherited": {"name": name, "values": "winner"}}

        other = self.beside.get(study) or find_study(study, file.parent)
        base, variants = _read(other, study)
        if (variant or None) not in variants:
            names = [f"{study}/{each}" for each in variants if each] or [study]
            raise InputError(f"name one sweep of that study. {suggestion(parent, names)}")
        document = self._document(other, [base, variants[variant or None]], (*trail, parent))
        sections = resolve(with_class_weights(document)).inherited_config({})
        return sections | {"inherited": {"name": name, "values": "defaults"}}


def _names_backbone(layer: Document) -> bool:
    return layer.get("model", {}).get("name") == WINNING_BACKBONE


def _backbone_of(document: Document) -> Document:
    model = document.get("model", {})
    if model.get("name") != "features" or "inherited" not in document:
        raise InputError(
            f"model.name: `{WINNING_BACKBONE}` needs a `from` that names frozen features"
        )
    return {"name": model["backbone"], "input_size": model["input_size"]}


def _without_name(model: Document) -> Document:
    return {key: value for key, value in model.items() if key != "name"}


def names_variant(parent: str) -> bool:
    """Whether a `from` is `./NAME`, a variant in the same file."""
    return parent.startswith("./") and not parent.endswith(_SUFFIXES)


def parse_parent(parent: str) -> tuple[str, str, str]:
    """A `from` is a study file or a sweep's name. Returns its sweep, study, and any variant."""
    if parent.endswith(_SUFFIXES):
        return Path(parent).stem, parent, ""
    study, _, variant = parent.partition("/")
    return parent, study, variant


def variant_names(file: Path) -> list[str]:
    return [name for name in _read(file, file.stem)[1] if name is not None]


def _read(file: Path, study: str) -> tuple[Document, dict[str | None, Document]]:
    """The file's common part, and its variants by name: `{None: {}}` if it has none."""
    document = read_study(file)
    with within(""):
        StudyFile.model_validate(document)
    variants = document.pop("variants", None) or {None: {}}
    layers = {
        name: with_absolute_paths(layer or {}, file.parent) for name, layer in variants.items()
    }
    for layer in layers.values():
        if names_variant(parent := layer.get("from", "")):
            layer["from"] = f"{study}/{parent.removeprefix('./')}"
    return with_absolute_paths(document, file.parent), layers


def checked_name(name: str) -> str:
    if not name.strip(". ") or "/" in name or not name.isprintable():
        raise InputError(f"{name!r} cannot be a name: use printable characters, and no slash")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"the name '{name}' is longer than {MAX_NAME_BYTES} bytes")
    return name
