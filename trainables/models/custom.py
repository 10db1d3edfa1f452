"""The user's own model, `file.py:function`, which is copied along with the modules it imports."""

import ast
import copy
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainables import cache
from trainables.errors import InputError, nearest, suggestion

if TYPE_CHECKING:
    from torch import nn

    from trainables.data.dataset import Shape
    from trainables.models.catalogue import CustomOptions
    from trainables.models.classifier import Assets

_MODULE = "sweep_user_model"
_GIVEN = ("channels", "classes", "size")
_active: list[Path] = []  # the code folder that is importable now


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


def store_code(file: Path, function: str, keys: list[str]) -> str:
    """Check that `function` accepts `keys`, cache its source files and return the entry."""
    if not file.is_file():
        hint = nearest(file.name, [each.name for each in file.parent.glob("*.py")])
        raise InputError(f"model.name: {file} does not exist. {hint}")
    _check_call(file, function, keys)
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


def _check_call(file: Path, function: str, keys: list[str]) -> None:
    tree = _parse(file)
    defined = {n.name: n for n in tree.body if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    nodes = list(ast.walk(tree))
    bound = {node.id for node in nodes if isinstance(node, ast.Name)}
    bound |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    if not {function, "*"} & bound:
        raise InputError(f"model.name: {file} has no '{function}'. {suggestion(function, defined)}")
    node = defined.get(function)
    if not isinstance(node, ast.FunctionDef) or node.args.kwarg or node.decorator_list:
        return
    accepted = [argument.arg for argument in (*node.args.args, *node.args.kwonlyargs)]
    if missing := [key for key in _GIVEN if key not in accepted]:
        raise InputError(f"model.name: {function} in {file} must also take {', '.join(missing)}")
    for key in keys:
        if key not in accepted or key in _GIVEN:
            hint = suggestion(key, set(accepted) - set(_GIVEN))
            raise InputError(f"model.{key}: {function} in {file} has no such option. {hint}")


def custom(options: "CustomOptions", shape: "Shape", assets: "Assets") -> "nn.Module":
    import torch

    from trainables.models.classifier import Classifier, Preprocessing, channels_last

    with torch.device("cpu"):  # the import is cached, so its tensors must not land on `meta`
        build = getattr(_load(assets["code"], options.file.name), options.function)
    network = build(**vars(shape), **options.arguments)
    if not isinstance(network, torch.nn.Module):
        raise TypeError(f"{options.function} gave {type(network).__name__}, not a torch.nn.Module")
    # This gives lazy layers their shapes. Only a winner would otherwise meet a batch of one.
    for count, images in ((2, "2 images"), (1, "1 image")):
        with torch.no_grad():
            logits = network.eval()(torch.zeros(count, shape.channels, *shape.size))
        if (found := getattr(logits, "shape", type(logits).__name__)) != (count, shape.classes):
            raise ValueError(
                f"for {images} the model must give ({count}, {shape.classes}) logits, not {found}"
            )
    try:
        with torch.no_grad():
            check = channels_last(Classifier(copy.deepcopy(network), shape.channels))
            check(torch.zeros(2, *shape.size, shape.channels))
    except (RuntimeError, TypeError):
        network.preprocessing = Preprocessing(channels_last=False)  # type: ignore[assignment]
    return network


def _load(folder: Path, name: str) -> Any:
    """Import the model's file.

    A slot serves several sweeps, whose modules may share names, so the last one's are unloaded.
    """
    loaded = sys.modules.get(_MODULE)
    if loaded is not None and loaded.__file__ == str(folder / name):
        return loaded
    for former in _active:
        sys.path.remove(str(former))
        tops = {each.stem for each in former.glob("*")}
        for key, module in list(sys.modules.items()):
            if key.partition(".")[0] in tops and str(former) in repr(module):
                del sys.modules[key]
    _active[:] = [folder]
    sys.path.insert(0, str(folder))
    spec = importlib.util.spec_from_file_location(_MODULE, folder / name)
    assert spec is not None and spec.loader is not None
    sys.modules[_MODULE] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[_MODULE]
        raise
    return module
