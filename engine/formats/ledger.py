"""Writing again into a folder that people also keep files in.

A ledger in the folder lists the files that DeepVCT wrote there, each with its digest. Only a listed file that is
unchanged is ever replaced or removed. Any other stays, under another name if its own is needed.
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
    """The digest of each file that was written, by its path within the folder. A damaged ledger lists none."""
    try:
        entries = dict(read_json(folder / LEDGER))
    except (OSError, InputError, TypeError, ValueError):
        return {}
    return {name: digest for name, digest in entries.items() if _stays_within(name)}


@contextlib.contextmanager
def publishing(folder: Path, last: str = "") -> Iterator[Path]:
    """Give an empty folder to write in. When the block ends well, what it holds is moved into ``folder``.

    Each of its top-level files and folders replaces what was written under that name before. The file ``last`` is
    removed first and arrives last, so that it stands only beside a whole set.
    """
    staging = folder / f"{PARTIAL}{uuid.uuid4().hex[:8]}"
    staging.mkdir(parents=True)
    try:
        yield staging
        new = {name: _digest(staging / name) for name in files_under(staging)}
        old, tops = written_files(folder), {path.name for path in staging.iterdir()}
        outdated = [name for name in old if PurePosixPath(name).parts[0] in tops]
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
    """Move those of the files that exist to the same places under ``target``, and strike them from the ledger."""
    names = list(names)
    for name in names:
        if os.path.lexists(folder / name):
            make_way(target, name)
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).replace(target / name)
            _remove_empty_parents(folder, name)
    write_json(folder / LEDGER, {name: held for name, held in written_files(folder).items() if name not in names})


def make_way(folder: Path, name: str) -> None:
    """Rename whatever stands at a path, or is a file where the path needs a folder: a.csv becomes a.kept-1.csv."""
    parents = [folder / parent for parent in PurePosixPath(name).parents]
    for path in (folder / name, *(parent for parent in parents if not parent.is_dir())):
        if os.path.lexists(path):
            path.rename(free_name(path, "kept-"))


def free_name(path: Path, word: str = "") -> Path:
    """A numbered name beside a path, at which nothing stands."""
    names = (path.with_name(f"{path.stem}.{word}{number}{path.suffix}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def files_under(folder: Path) -> list[str]:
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
