"""Checks that reject a compressed file with a false size, before its reader allocates the memory."""

import zlib
from pathlib import Path

from deepvct.engine.errors import InputError

ALWAYS_READ_BYTES = 2 * 10**8
MOST_EXPANSION = 1100
"""This is slightly above the highest compression ratio that zlib can achieve."""
ZLIB_OR_GZIP, BARE_DEFLATE = 47, -15
_SLACK_BYTES = 2**20


def check_claim(source: Path, claimed_bytes: int, file_bytes: int) -> None:
    """Raise `InputError` if a header claims more bytes than a file of this size could expand to."""
    if claimed_bytes > ALWAYS_READ_BYTES + MOST_EXPANSION * file_bytes:
        raise InputError(
            f"{source} has {file_bytes:,} bytes but claims {claimed_bytes:,}, past the limit of {MOST_EXPANSION:,} "
            "times its size. Check its header, or save it uncompressed."
        )


def check_stream(path: Path, start: int, stated_bytes: int, kind: int = ZLIB_OR_GZIP) -> None:
    """Raise `InputError` if the compressed data from byte ``start`` on expands well past ``stated_bytes``.

    ``kind`` is zlib's ``wbits``. Damaged data is left for the format's reader to report.
    """
    with path.open("rb") as stream:
        stream.seek(start)
        try:
            expanded_bytes = len(zlib.decompressobj(kind).decompress(stream.read(), stated_bytes + _SLACK_BYTES))
        except zlib.error:
            return
    if expanded_bytes >= stated_bytes + _SLACK_BYTES:
        raise InputError(f"{path} expands past the {stated_bytes:,} bytes that it may hold. Save it again.")
