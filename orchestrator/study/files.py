"""Finding study files, and reading and writing YAML 1.2."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.reader import ReaderError

import search_spaces
from trainables.data.files import text_encoding
from trainables.errors import InputError, invisible, suggestion

MAX_BYTES = 100_000
MAX_DEPTH = 12
MAX_VALUES = 20_000  # once aliases are expanded

Document = dict[str, Any]


def shipped_studies() -> dict[str, Path]:
    folder = Path(search_spaces.__file__).parent
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def find_study(name: str, folder: Path = Path()) -> Path:
    """A file, a shipped study, or a file whose ending was left off."""
    given, shipped = folder / Path(name).expanduser(), shipped_studies()
    for file in (given, shipped.get(name), Path(f"{given}.yaml"), Path(f"{given}.yml")):
        if file is not None and file.is_file():
            return file
    nearby = [file.name for file in folder.glob("*.y*ml")]
    raise InputError(
        f"'{name}' is neither a study file nor a shipped study. "
        + suggestion(name, [*shipped, *nearby])
    )


def read_study(file: Path) -> Document:
    with file.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"a study file may have at most {MAX_BYTES:,} bytes")
    document = parse_yaml(content)
    if not isinstance(document, dict):
        hint = invisible(document) if isinstance(document, str) else ""
        raise InputError(f"a study is a mapping with at least the keys `data` and `model`. {hint}")
    return document


def parse_yaml(content: bytes | str) -> Any:
    try:
        depth = 0
        for event in YAML(typ="safe", pure=True).parse(content):
            depth += isinstance(event, events.CollectionStartEvent)
            depth -= isinstance(event, events.CollectionEndEvent)
            _check_depth(depth)
        return _plain(YAML(typ="safe", pure=True).load(content), 0, [0])
    except YAMLError as error:
        raise InputError(_explain(error, content)) from None
    except (ValueError, TypeError) as error:  # such as a date that does not exist
        raise InputError(f"a value cannot be read: {error}") from None


def dump_yaml(document: Document) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(document, text)
    return text.getvalue()


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"values may be nested at most {MAX_DEPTH} deep")


def _plain(value: Any, depth: int, seen: list[int]) -> Any:
    """A copy made of JSON's types, with aliases expanded. `seen[0]` counts the values so far."""
    _check_depth(depth)
    seen[0] += 1
    if seen[0] > MAX_VALUES:
        raise InputError(f"a study may hold at most {MAX_VALUES:,} values")
    if isinstance(value, dict):
        for key in filter(invisible, map(str, value)):
            raise InputError(f"the key {key!r} cannot be read. {invisible(key)} Type it anew.")
        return {str(key): _plain(each, depth + 1, seen) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each, depth + 1, seen) for each in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def _explain(error: YAMLError, content: bytes | str) -> str:
    if isinstance(error, ReaderError) and error.encoding == "unicode" and error.character:
        return f"character {error.position + 1} is not allowed. {invisible(chr(error.character))}"
    mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
    if mark is None:
        return f"this is not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8."
    hint = " (indent with spaces, not tabs)" if "'\\t'" in str(problem) else ""
    if "escape" in str(problem):
        hint = " (write a Windows path in single quotes, or with forward slashes)"
    return f"line {mark.line + 1}: {problem}{hint}{_invisible_cause(content)}"


def _invisible_cause(content: bytes | str) -> str:
    """A sentence naming the invisible character that makes this YAML invalid, if one does."""
    if isinstance(content, bytes):
        content = content.decode(text_encoding(content), errors="replace")
    lines = content.removeprefix("\ufeff").split("\n")
    for number, line in enumerate(lines):
        for blank in (" ", "") if invisible(line) else ():
            cleaned = [
                "".join(blank if invisible(c) else c for c in each) for each in lines[number:]
            ]
            except_this_line = lines[: number + 1] + cleaned[1:]
            if _is_yaml(lines[:number] + cleaned) and not _is_yaml(except_this_line):
                return f". The cause is in line {number + 1}. {invisible(line)} Type it anew."
    return ""


def _is_yaml(lines: list[str]) -> bool:
    try:
        list(YAML(typ="safe", pure=True).parse("\n".join(lines)))
    except YAMLError:
        return False
    return True
