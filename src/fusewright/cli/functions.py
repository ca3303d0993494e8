"""Loads `FILE.py:FUNC`, and says in one line what is wrong with the user's code."""

import contextlib
import difflib
import importlib.machinery
import importlib.util
import operator
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from fusewright.cli.arguments import parse_arguments
from fusewright.cli.terminal import Mistake, existing_file, progress
from fusewright.errors import FusewrightError

_FORM = "model.py:softmax"
_MAX_LISTED = 8


@dataclass(frozen=True, slots=True)
class Invocation:
    """A function of the user's, and arguments for it."""

    name: str
    path: Path
    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    is_for_torch: bool

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """For running it uncompiled, where an exception is no fault of the compiler's."""
        try:
            yield
        except (Exception, SystemExit) as error:
            told = _one_line(error, self.path)
            raise FusewrightError(f"{self.name} fails on these arguments: {told}") from None


def load_invocation(text: str, words: Sequence[str], is_for_torch: bool) -> Invocation:
    filename, _, name = text.rpartition(":")  # The first colon may be a drive's.
    name = name.strip().removesuffix("()")
    if not filename or not all(part.isidentifier() for part in name.split(".")):
        raise Mistake(f"'{text}' names no function: write FILE.py:FUNC, as in {_FORM}")
    path = existing_file(filename.removesuffix(":"), _FORM)
    args, kwargs = parse_arguments(words)
    with progress(f"Importing {path}"):
        function = _function(_import(path), path, name)
    torch = sys.modules.get("torch")
    if is_for_torch and not torch:
        raise Mistake(f"--torch is for PyTorch code, and '{path}' does not import torch")
    if torch and isinstance(getattr(function, "__self__", function), torch.nn.Module):
        is_for_torch = True
    if is_for_torch:
        args, kwargs = list(map(_tensor, args)), {key: _tensor(x) for key, x in kwargs.items()}
    return Invocation(name, path, function, args, kwargs, is_for_torch)


def _import(path: Path) -> ModuleType:
    """It finds its neighbours as a script does, and inside a package as a module does."""
    file = path.resolve()
    root, packages = file.parent, list[str]()
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, packages = root.parent, [root.name, *packages]
    sys.path[:0], sys.argv = dict.fromkeys(map(str, (root, file.parent))), [str(path)]
    name = ".".join([*packages, file.stem.replace(".", "_")])
    try:
        if packages:
            importlib.import_module(".".join(packages))
            if file.suffix == ".py" and file.stem.isidentifier():
                return importlib.import_module(name.removesuffix(".__init__"))
        if name in sys.modules or name == "__main__":
            name += "_"
        loader = importlib.machinery.SourceFileLoader(name, str(file))
        spec = importlib.util.spec_from_loader(name, loader)
        assert spec
        loader.exec_module(sys.modules.setdefault(name, importlib.util.module_from_spec(spec)))
        return sys.modules[name]
    except (Exception, SystemExit) as error:
        raise FusewrightError(f"cannot import '{path}': {_one_line(error, path)}") from None


def _function(module: ModuleType, path: Path, name: str) -> Callable[..., Any]:
    try:
        function: Callable[..., Any] = operator.attrgetter(name)(module)
    except AttributeError:
        names = [x for x, value in vars(module).items() if callable(value) and x[:2] != "__"]
        own = [x for x in names if getattr(vars(module)[x], "__module__", "") == module.__name__]
        choices = difflib.get_close_matches(name, names) or (own or names)[:_MAX_LISTED]
        hint = f"try {', '.join(f'{path.name}:{x}' for x in choices)}" if choices else "it has none"
        raise Mistake(f"'{path}' has no function {name!r}: {hint}") from None
    if isinstance(function, type) or not callable(function):
        kind = "a class" if isinstance(function, type) else f"of type {type(function).__name__}"
        raise Mistake(
            f"{name!r} in '{path}' is {kind}: name a function, or a model that is made there"
        )
    return function


def _tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    torch = sys.modules["torch"]
    if value.dtype.name == "bfloat16":
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value)


def _one_line(error: BaseException, path: Path) -> str:
    """With the last line that ran in the folder of the user's file."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [x for x in frames if Path(x.filename).parent == path.resolve().parent]
    is_placed = not own or isinstance(error, SyntaxError)
    place = "" if is_placed else f" ({Path(own[-1].filename).name}, line {own[-1].lineno})"
    return f"{type(error).__name__}: {str(error).strip()}{place}"
