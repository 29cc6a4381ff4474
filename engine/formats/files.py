"""Writing so that a kill or a full disk never leaves half a file under the real name."""

import io
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deepvct.engine.errors import InputError

PARTIAL = ".partial-"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a path beside ``target`` to write a file or folder at, and rename it when the block ends well.

    A folder that holds anything is never replaced. Where two processes store one result, the first stays.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        yield partial
        try:
            partial.replace(target)
        except OSError:
            if not (target.is_dir() and partial.is_dir()):
                raise
    finally:
        remove(partial)


def remove_partials(folder: Path) -> None:
    """Remove what a killed process left unfinished in a folder."""
    for path in folder.glob(f"{PARTIAL}*"):
        if re.match(r"(scratch-)?[0-9a-f]{8}(-|$)", path.name.removeprefix(PARTIAL)):
            remove(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def discard(path: Path) -> None:
    """Remove a file or a folder at one stroke, as far as its name goes."""
    if path.exists():
        remove(path.replace(path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}")))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Restore it from a copy, or remove it.") from None


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    try:
        if path.stat().st_size > limit_bytes:
            raise InputError(f"{path} is larger than the limit of {limit_bytes:,} bytes. Is it the right file?")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def read_text(path: Path, limit_bytes: int) -> str:
    """A file that a person wrote, as UTF-8."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, limit_bytes)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from None


def contents(folder: Path) -> list[Path]:
    """What a folder holds, but for the files that file managers leave there and our own unfinished ones."""
    if not folder.is_dir():
        return []
    ignored = (".DS_Store", "._", "Thumbs.db", "desktop.ini", PARTIAL)
    return sorted(path for path in folder.iterdir() if not path.name.startswith(ignored))


def require_empty(folder: Path, but: tuple[str, ...] = ()) -> None:
    """Refuse an output folder that already holds something."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder. Choose a new or empty folder.")
    if entries := [path for path in contents(folder) if path.name not in but]:
        raise InputError(
            f"The folder {folder} is not empty: it holds '{entries[0].name}'. Nothing was changed. "
            "Choose a new or empty folder."
        )


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and was left as it is. Choose another name.")
