"""Rewriting outputs in a folder where users also keep their own files.

A ledger in the folder lists the files that DeepVCT wrote there, each with its digest. Only a listed file that is
unchanged is ever replaced or removed. Any other file is kept, and is renamed if its name is needed.
"""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path, PurePosixPath

from deepvct.engine.errors import InputError
from deepvct.engine.formats.files import PARTIAL, read_json, remove, write_json

LEDGER = ".written.json"


def written_files(folder: Path) -> dict[str, str]:
    """Return the SHA-256 digest of each file in the ledger, by relative path. A damaged ledger counts as empty."""
    try:
        entries = dict(read_json(folder / LEDGER))
    except (OSError, InputError, TypeError, ValueError):
        return {}
    return {name: digest for name, digest in entries.items() if _stays_within(name)}


@contextlib.contextmanager
def publishing(folder: Path, last: str = "") -> Iterator[Path]:
    """Yield an empty staging folder, and move its contents into ``folder`` if the block succeeds.

    Each of its top-level files and folders replaces what was written under that name before. The file ``last`` is
    removed first and moved in last, so that it exists only beside a complete set.
    """
    staging = folder / f"{PARTIAL}{uuid.uuid4().hex[:8]}"
    staging.mkdir(parents=True)
    try:
        yield staging
        new = {name: _digest(staging / name) for name in files_under(staging)}
        old, top_level = written_files(folder), {path.name for path in staging.iterdir()}
        outdated = [name for name in old if PurePosixPath(name).parts[0] in top_level]
        for name in sorted(outdated, key=lambda name: name != last):
            if name not in new or name == last:
                _remove_if_unchanged(folder, name, old[name])
        for name in new:
            if _digest(folder / name) not in (old.get(name, new[name]), new[name]):
                make_way(folder, name)
        write_json(folder / LEDGER, {name: digest for name, digest in old.items() if name not in outdated} | new)
        for name in sorted(new, key=lambda name: name == last):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(folder / name)
    finally:
        remove(staging)


def move_files(folder: Path, names: Iterable[str], target: Path) -> None:
    """Move the named files, if they exist, to the same paths under ``target``, and remove them from the ledger."""
    names = list(names)
    for name in names:
        if os.path.lexists(folder / name):
            make_way(target, name)
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).replace(target / name)
            _remove_empty_parents(folder, name)
    write_json(folder / LEDGER, {name: digest for name, digest in written_files(folder).items() if name not in names})


def make_way(folder: Path, name: str) -> None:
    """Free a path by renaming whatever is there, and any file in place of a parent: a.csv becomes a.kept-1.csv."""
    parents = [folder / parent for parent in PurePosixPath(name).parents]
    for path in (folder / name, *(parent for parent in parents if not parent.is_dir())):
        if os.path.lexists(path):
            path.rename(free_name(path, "kept-"))


def free_name(path: Path, word: str = "") -> Path:
    """Return the first unused numbered path beside ``path``, such as a.kept-1.csv for a.csv and the word "kept-"."""
    names = (path.with_name(f"{path.stem}.{word}{number}{path.suffix}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def files_under(folder: Path) -> list[str]:
    """Return the sorted relative POSIX paths of all files in a folder and its subfolders."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def _stays_within(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts and bool(Path(name).parts)


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _remove_if_unchanged(folder: Path, name: str, digest: str) -> None:
    if _digest(folder / name) == digest:
        (folder / name).unlink()
        _remove_empty_parents(folder, name)


def _remove_empty_parents(folder: Path, name: str) -> None:
    with contextlib.suppress(OSError):
        for parent in PurePosixPath(name).parents[:-1]:
            (folder / parent).rmdir()
