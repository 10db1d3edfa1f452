"""The user's own code, `file.py:function`, which is copied along with the modules it imports."""

import ast
import importlib.util
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from trainables import cache
from trainables.errors import InputError, nearest, suggestion

_active: list[Path] = []  # the code folders that are importable now


def is_custom(name: str) -> bool:
    return ".py:" in name


def code_files(file: Path) -> list[Path]:
    """The file, and every module beside it that it imports, however indirectly."""
    found = [file]
    for current in found:
        for name in _imported(_parse(current)):
            base = file.parent / name
            modules = [base.with_suffix(".py"), *sorted(base.rglob("*.py"))]
            found += [each for each in modules if each.is_file() and each not in found]
    return found


def find_parameters(place: str, file: Path, function: str) -> ast.arguments | None:
    """Check that the file has `function`, without running it. `place` is the key that names it.

    Returns its parameters, or None if only running the file would tell.
    """
    if not file.is_file():
        hint = nearest(file.name, [each.name for each in file.parent.glob("*.py")])
        raise InputError(f"{place}: {file} does not exist. {hint}")
    tree = _parse(file)
    defined = {n.name: n for n in tree.body if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    nodes = list(ast.walk(tree))
    bound = {node.id for node in nodes if isinstance(node, ast.Name)}
    bound |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    if not {function, "*"} & bound:
        raise InputError(f"{place}: {file} has no '{function}'. {suggestion(function, defined)}")
    node = defined.get(function)
    return node.args if isinstance(node, ast.FunctionDef) and not node.decorator_list else None


def store_function(place: str, name: str, arguments: Sequence[str]) -> str:
    """Check that `file.py:function` takes these arguments by position, and store its code."""
    path, _, function = name.rpartition(":")
    if (found := find_parameters(place, Path(path), function)) is not None:
        most = len(found.posonlyargs) + len(found.args)
        too_few = most < len(arguments) and not found.vararg
        if too_few or most - len(found.defaults) > len(arguments) or None in found.kw_defaults:
            raise InputError(
                f"{place}: {function} in {path} is called as {function}({', '.join(arguments)}), "
                f"but takes ({ast.unparse(found)})"
            )
    return store_files(Path(path))


def store_files(file: Path) -> str:
    """Cache the file and the modules that it imports, and return the entry."""
    sources = {each.relative_to(file.parent): each.read_bytes() for each in code_files(file)}

    def fill(folder: Path) -> None:
        for name, source in sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(source)

    # By syntax tree, so that a new comment or other line ends do not count as a change.
    trees = sorted((name.as_posix(), ast.unparse(ast.parse(s))) for name, s in sources.items())
    entry = f"code/{cache.key(trees)}"
    cache.ensure(entry, fill)
    return entry


def copy_code(folder: Path, target: Path) -> None:
    shutil.copytree(folder, target, ignore=shutil.ignore_patterns("__pycache__"))


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise InputError(f"{file}: line {error.lineno}: {error.msg}") from None


def _imported(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def load_function(name: str, role: str, assets: Mapping[str, Path]) -> Any:
    """Import `file.py:function` from the folder that has this role among a job's assets."""
    path, _, function = name.rpartition(":")
    _activate(assets[role], list(assets.values()))
    return getattr(_import(assets[role] / Path(path).name), function)


def _activate(folder: Path, in_use: list[Path]) -> None:
    """Make the folder's modules the ones that `import` finds.

    A slot serves several sweeps, and a job may have several folders, whose modules may share names.
    Those of other jobs are unloaded, and within the job those that this folder has too.
    """
    for other in _active:
        sys.path.remove(str(other))
        if other not in in_use:
            _unload(other, _module_names(other) | set(map(_private_name, other.glob("*.py"))))
        elif other != folder:
            _unload(other, _module_names(folder))
    _active[:] = [folder, *(each for each in _active if each in in_use and each != folder)]
    sys.path[:0] = map(str, _active)


def _module_names(folder: Path) -> set[str]:
    return {each.stem for each in folder.glob("*")}


def _unload(folder: Path, names: set[str]) -> None:
    for key, module in list(sys.modules.items()):
        if key.partition(".")[0] in names and str(folder) in repr(module):
            del sys.modules[key]


def _private_name(file: Path) -> str:
    """The module name for a file that a study names, whose own name may be an installed one's."""
    return f"sweep_user_{cache.key(file)}"


def _import(file: Path) -> ModuleType:
    name = _private_name(file)
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
