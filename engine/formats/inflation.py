"""Refusing a compressed file that lies about its size, before its reader takes the memory."""

import zlib
from pathlib import Path

from deepvct.engine.errors import InputError

ALWAYS_READ_BYTES = 2 * 10**8
MOST_EXPANSION = 1100
"""A little over what zlib can reach."""
ZLIB_OR_GZIP, BARE_DEFLATE = 47, -15
_SLACK_BYTES = 2**20


def check_claim(source: Path, claimed_bytes: int, held_bytes: int) -> None:
    """For a header that claims more than its data could hold."""
    if claimed_bytes > ALWAYS_READ_BYTES + MOST_EXPANSION * held_bytes:
        raise InputError(
            f"{source} has {held_bytes:,} bytes but claims {claimed_bytes:,}, past the limit of {MOST_EXPANSION:,} "
            "times its size. Check its header, or save it uncompressed."
        )


def check_stream(path: Path, start: int, stated_bytes: int, kind: int = ZLIB_OR_GZIP) -> None:
    """For the bytes from ``start`` on, if they expand past their stated size. Damaged ones are left to their reader."""
    with path.open("rb") as stream:
        stream.seek(start)
        try:
            held = len(zlib.decompressobj(kind).decompress(stream.read(), stated_bytes + _SLACK_BYTES))
        except zlib.error:
            return
    if held >= stated_bytes + _SLACK_BYTES:
        raise InputError(f"{path} expands past the {stated_bytes:,} bytes that it may hold. Save it again.")
