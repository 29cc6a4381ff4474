"""Keeping the modules that lie beside one user's model apart from those beside another's."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType


class ImportScope:
    """A model's own search path and modules, which Python sees only while that model loads or runs.

    Python keeps one module for each name, so two models that each import their own ``net`` would share the first's.
    """

    def __init__(self, folder: Path) -> None:
        self._paths = [str(folder)]
        self._modules: dict[str, ModuleType] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        outer_path, wrote_bytecode = list(sys.path), sys.dont_write_bytecode
        shadowed = self._names_in_paths() | {_top_level(name) for name in self._modules}
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if _top_level(name) in shadowed}
        before = set(sys.modules)
        sys.modules.update(self._modules)
        sys.path[:0] = self._paths
        # Cached bytecode is matched to its source by whole seconds, so it could outlive a quick edit.
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            yield
        finally:
            self._paths += [path for path in sys.path if path not in (*outer_path, *self._paths)]
            added = set(sys.modules) - before
            local_packages = {name for name in added if "." not in name and self._holds(sys.modules[name])}
            self._modules = {name: sys.modules.pop(name) for name in added if _top_level(name) in local_packages}
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode = outer_path, wrote_bytecode

    def _names_in_paths(self) -> set[str]:
        folder = Path(self._paths[0])
        names = {path.stem for path in folder.glob("*.py")} | {
            path.parent.name for path in folder.glob("*/__init__.py")
        }
        return names - sys.stdlib_module_names - {"__main__", "deepvct"}

    def _holds(self, module: ModuleType) -> bool:
        spec = getattr(module, "__spec__", None)
        places = list(spec.submodule_search_locations or [spec.origin]) if spec else []
        folders = {Path(path).resolve() for path in self._paths}
        return any(place and Path(place).is_absolute() and Path(place).parent.resolve() in folders for place in places)


def _top_level(name: str) -> str:
    return name.partition(".")[0]
