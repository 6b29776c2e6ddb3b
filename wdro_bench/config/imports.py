"""The user's own Python files that a `_target_` rests on. Finding them imports none."""

import ast
import functools
import importlib.util
import sysconfig
from pathlib import Path

from wdro_bench.config.targets import Target, read_source, resolve

NOT_THE_USERS = Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1]


def own_file(module: str) -> Path | None:
    """The module's source, unless it belongs to Python, to an installed library or to us."""
    top, *inner = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if not spec:
        return None
    places = spec.submodule_search_locations or [str(spec.origin)] * (
        spec.has_location and not inner
    )
    for place in (Path(place).resolve() for place in places):
        stem = place.joinpath(*inner)
        for path in stem / "__init__.py", stem.with_suffix(".py"):
            if not _is_installed(place) and path.is_file():
                return path
    return None


@functools.cache
def _is_installed(package: Path) -> bool:
    """An installer's records lie beside a package, wherever that is, unless it is editable."""
    in_packages = {"site-packages", "dist-packages"} & set(package.parts)
    recorded = any(package.parent.glob(f"{package.stem}-*.dist-info"))
    return bool(in_packages) or recorded or any(map(package.is_relative_to, NOT_THE_USERS))


def own_files(target: Target) -> dict[str, Path]:
    """By module: those that hold its targets, and all that they import, directly or not."""
    waiting = [name.rpartition(".")[0] for name in target.names]
    waiting += [getattr(resolve(name), "__module__", None) or "" for name in target.names]
    found: dict[str, Path | None] = {"": None}
    while waiting:
        if (module := waiting.pop()) not in found:
            found[module] = path = own_file(module)
            waiting.append(parent := module.rpartition(".")[0])
            if path:
                waiting += _imports(
                    read_source(path), module if path.stem == "__init__" else parent
                )
    return {module: path for module, path in sorted(found.items()) if path}


@functools.cache
def _imports(source: bytes, package: str) -> list[str]:
    """Also those inside functions, which have not run yet."""
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # then the file is never imported, or says so itself
        return []
    names: list[str] = []
    depth = len(package.split(".")) if package else 0
    for node in nodes:
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= depth:
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += (f"{base}.{alias.name}" for alias in node.names)
    return names
