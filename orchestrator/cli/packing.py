"""Packing a run request for a cluster's head, with the study and code files that it names."""

import copy
import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.study.files import (
    Document,
    dump_yaml,
    find_study,
    read_study,
    shipped_studies,
)
from orchestrator.study.functions import rename_functions
from orchestrator.study.loading import names_variant, parse_parent
from orchestrator.study.merging import absolute_function, with_absolute_paths
from orchestrator.study.resolving import within
from orchestrator.study.schema import StudyFile
from trainables import cache
from trainables.errors import InputError
from trainables.user_code import code_files, is_custom

REQUEST_FILE = "order.json"  # keep this name: the head may run another version


def pack(folder: Path, studies: Sequence[str], options: Mapping[str, Any]) -> None:
    """Fill `folder`, in which the head will call `api.run` with the contents of REQUEST_FILE."""
    packer = _Packer(folder)
    names = [packer.study(find_study(study)) for study in studies]
    overrides = {key: packer.override(key, value) for key, value in options["overrides"].items()}
    request = {**options, "studies": names, "overrides": overrides}
    (folder / REQUEST_FILE).write_text(json.dumps(request), encoding="utf-8")


class _Packer:
    """Copies studies into one folder, where `from` finds them, and their code into subfolders."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.packed: dict[str, Path] = {}  # name here -> the original

    def study(self, file: Path) -> str:
        name, known = f"{file.stem}.yaml", self.packed.get(f"{file.stem}.yaml")
        if known is None:
            self.packed[name] = file.resolve()
            (self.folder / name).write_text(dump_yaml(self._document(file)), encoding="utf-8")
        elif known != file.resolve():
            raise InputError(f"{known} and {file} are both named '{file.stem}'. Rename one.")
        return name

    def override(self, dotted: str, value: Any) -> Any:
        section, _, key = dotted.partition(".")
        layer = self._layer({section: {key: value} if key else value}, Path())
        return layer[section][key] if key else layer[section]

    def _document(self, file: Path) -> Document:
        with within(str(file)):
            document = read_study(file)
            StudyFile.model_validate(document)
            document = self._layer(document, file.parent)
            for name, variant in (document.get("variants") or {}).items():
                document["variants"][name] = self._layer(variant or {}, file.parent)
        return document

    def _layer(self, layer: Document, beside: Path) -> Document:
        layer = copy.deepcopy(layer)
        model, data = layer.get("model"), layer.get("data")
        if isinstance(model, str):
            layer["model"] = self._code("model.name", model, beside)
        elif isinstance(model, dict) and isinstance(model.get("name"), str):
            model["name"] = self._code("model.name", model["name"], beside)
        if isinstance(train := layer.get("train"), dict):
            layer["train"] = rename_functions(
                train, lambda key, name: self._code(f"train.{key}", name, beside)
            )
        # Images stay where they are, and `~` is the head's home.
        if isinstance(data, dict) and not str(data.get("path", "~")).startswith("~"):
            data["path"] = _data_path(data["path"], beside)
        if isinstance(parent := layer.get("from"), str) and not names_variant(parent):
            layer["from"] = self._parent(parent, beside)
        return layer

    def _code(self, key: str, name: str, beside: Path) -> str:
        if not is_custom(name):
            return name
        path, function = absolute_function(name, beside).rsplit(":", 1)
        file, place = Path(path), Path(f"code-{cache.key(path)}")
        if not file.is_file():
            raise InputError(f"{key}: there is no file {file}")
        for each in code_files(file):
            target = self.folder / place / each.relative_to(file.parent)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(each, target)
        return f"{(place / file.name).as_posix()}:{function}"

    def _parent(self, parent: str, beside: Path) -> str:
        """Pack the study that `from` names. Without such a file, it may be a sweep on the head."""
        (sweep, study, _), file = parse_parent(parent), None
        with suppress(InputError):
            file = find_study(study, beside)
        if file is None or file in shipped_studies().values():
            return parent
        name = self.study(file)
        return parent if parent == sweep else name


def _data_path(path: Any, beside: Path) -> Any:
    """Make a path absolute. One that already is stays unresolved, as the head's links differ."""
    if isinstance(path, str) and path.startswith("/"):
        return path
    return with_absolute_paths({"data": {"path": path}}, beside)["data"]["path"]
