"""The errors that users see. Each message names the cause and the remedy."""

import difflib
import traceback
from collections.abc import Iterable

from deepvct import __version__


class DeepVctError(Exception):
    """The base of all errors that users see. It is raised directly when work fails after its input was accepted."""

    exit_code = 1


class InputError(DeepVctError):
    """A file, field or option that cannot be used as it was given."""

    exit_code = 2


class DamagedItem(InputError):
    """A stored sample, model or prediction that no longer reads as it was written."""

    REMEDY = "Run the trial again, which makes it anew."


def suggest(name: object, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to a misspelt one, or else lists them all."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def explain(error: BaseException) -> tuple[str, str]:
    """Return a message for the user about any error, and the version and traceback for a bug report."""
    details = f"DeepVCT {__version__}\n{''.join(traceback.format_exception(error))}"
    if isinstance(error, DeepVctError):
        return str(error), details
    if isinstance(error, MemoryError):
        return "Memory ran out. Use fewer workers, or larger voxels.", details
    if isinstance(error, OSError):
        return f"{error}. Check the path, your right to write there and the space left.", details
    return f"Something unexpected went wrong, which is worth reporting: {error!r}.", details
