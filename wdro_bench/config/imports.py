"""The user's own Python files that a `_target_` rests on."""

import ast
import contextlib
import importlib.util
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from wdro_bench.config.targets import Target, read_source, resolve

NOT_THE_USERS = Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1]


def own_file(module: str) -> Path | None:
    """The module's source, unless it belongs to Python, to an installed library or to us."""
    package = module.partition(".")[0]
    try:
        # Finding a submodule imports its package, so look at a library's top level alone.
        for name in package, module:
            spec = importlib.util.find_spec(name)
            path = Path(str(spec.origin)).resolve() if spec and spec.has_location else None
            if not spec or (path and _is_installed(path)):
                return None
    except (ImportError, AttributeError, ValueError):  # the name of a class, or an optional import
        return None
    return path if path and path.suffix == ".py" else None


def _is_installed(path: Path) -> bool:
    in_packages = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(in_packages) or any(map(path.is_relative_to, NOT_THE_USERS))


def own_files(piece: Target) -> dict[str, Path]:
    """By module: those that hold its targets, and all that they import, directly or not."""
    waiting = [name.rpartition(".")[0] for name in piece.names]
    waiting += [getattr(resolve(name), "__module__", None) or "" for name in piece.names]
    found: dict[str, Path | None] = {"": None}
    while waiting:
        if (module := waiting.pop()) not in found:
            found[module] = path = own_file(module)
            if path:
                waiting += [module.rpartition(".")[0], *_imports(module, path)]
    return {module: path for module, path in sorted(found.items()) if path}


def _imports(module: str, path: Path) -> Iterator[str]:
    """Also those inside functions, which have not run yet."""
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    with contextlib.suppress(SyntaxError):  # then the file is never imported, or says so itself
        for node in ast.walk(ast.parse(read_source(path))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
