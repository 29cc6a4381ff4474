"""The mask reader that every command shares. It decides which of a file's labels, segments or layers is meant."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import read_image
from deepvct.engine.formats.names import folded
from deepvct.engine.formats.volumes import Image, Segment

Label = int | str | Sequence[int | str] | None
"""A label number or a segment name, or a sequence of them whose masks are merged."""

MOST_LABELS = 32
"""A file with more distinct integer values than this is not treated as a label map, unless a label is requested."""
_ROUNDING = 0.01
_UNNAMED = re.compile(r"(segment(ation)?|label|mask|roi|#[0-9a-f]{6})?[\W_]*\d*", re.IGNORECASE)
_PLAIN_VALUES = (1, 255, 65535)


def labels_named(label: Label) -> tuple[int | str, ...]:
    """Return labels as a tuple of names and integers, however the numbers were typed: 2, "2", 2.0 or "1,2"."""
    labels: list[int | str] = []
    for entry in label if isinstance(label, list | tuple) else () if label is None else (label,):
        text = str(entry).strip().removesuffix(".0")
        is_numeric = re.fullmatch(r"-?\d+([\s,;]+-?\d+)*", text)
        labels += map(int, re.findall(r"-?\d+", text)) if is_numeric else [text]
    return tuple(labels)


class MaskFile:
    """A mask, label map or probability map read from one file, and the segments that it marks."""

    def __init__(self, path: str | Path) -> None:
        self.image = _cleaned(read_image(path))

    @functools.cached_property
    def values(self) -> np.ndarray:
        """The sorted distinct values other than 0. For a probability map, only the lowest and the highest."""
        data = self.image.data
        marked = data[data != 0]
        extremes = np.unique([marked.min(), marked.max()]) if len(marked) else marked
        return extremes if len(extremes) < 2 or (extremes % 1).any() else np.unique(marked)

    @functools.cached_property
    def segments(self) -> tuple[Segment, ...]:
        """The segments that the file declares, or else one for each non-zero value if the values are integers."""
        if self.image.segments or (self.values % 1).any() or not np.isfinite(self.values).all():
            return self.image.segments
        return tuple(Segment(int(value), "", 0, int(value)) for value in self.values.tolist())

    @property
    def is_plain(self) -> bool:
        """Whether the file is a single mask or probability map, whose value does not identify what it marks."""
        if self.image.segments:
            return len(self.image.segments) == 1
        return not self.segments or (len(self.values) == 1 and self.values[0] in _PLAIN_VALUES)

    def find(self, label: Label) -> list[Segment]:
        """Return the segments whose number or name matches ``label``."""
        wanted = labels_named(label)
        names = {folded(name) for name in wanted if isinstance(name, str)}
        has_zero = 0 in wanted and not self.image.segments
        segments = (*self.segments, Segment(0, value=0)) if has_zero else self.segments
        return [segment for segment in segments if segment.number in wanted or folded(segment.name) in names]

    def chosen(self, label: Label) -> Image:
        """Return the merged mask or probability map of the requested labels.

        It is all 0 if the file has none of them.
        """
        parts = [self.image.segment(segment) for segment in self.find(label)]
        is_unlabelled = not self.image.segments and self.is_plain and len(self.values) and self.values[0] != 1
        if not parts and is_unlabelled:
            raise InputError(
                f"{self.image.source} is a plain mask or a probability, so it cannot be told whether it marks that "
                "label. Save all the files of its folder alike."
            )
        total = np.minimum(sum(parts), 1) if parts else np.zeros(self.image.data.shape, np.uint8)
        return replace(self.image, data=total, segments=(), layers=())

    def whole(self, has_scores: bool = False, remedy: str = "Choose with --label, or the setting label") -> Image:
        """Return the one structure that the file marks, as 0 and 1. Soft edges and probabilities stay between 0 and 1.

        With ``has_scores``, values outside that range are returned unchanged unless they form a label map. A file with
        several labels raises an `InputError` that suggests ``remedy``.
        """
        image, values = self.image, self.values
        if image.segments:
            marked = [segment for segment in image.segments if image.segment(segment).any()] or image.segments[:1]
            if len(marked) == 1:
                return self.chosen(marked[0].number)
        elif not len(values) or (len(values) == 1 and values[0] > 1 - _ROUNDING):
            is_picture = image.world is None and len(values) and values[0] >= 255
            if is_picture and not _border_zeros(image.data) and not image.data.all():
                raise InputError(
                    f"{image.source} is black on a white ground, so either could be what it marks. "
                    "Save it with 1 in what is marked, and 0 elsewhere."
                )
            return replace(image, data=(image.data != 0).view(np.uint8))
        elif not self.segments or len(values) > MOST_LABELS or (values[-1] == 255 and _is_antialiased(image.data)):
            if has_scores or (values[0] >= -1e-4 and values[-1] <= 1 + 1e-4):
                return image
            if values[0] > 0 and is_mostly_solid(image.data):
                return replace(image, data=image.data / np.float32(values[-1]))
            raise InputError(
                f"{image.source} is no mask, and holds no probabilities from 0 to 1. Rescale it, or name a --label."
            )
        remedy += ", or set output to score" if has_scores else ""
        raise InputError(f"{image.source} is no mask of one thing: it holds {self.listed}. {remedy}.")

    @property
    def listed(self) -> str:
        """The file's labels as a phrase for messages, such as "the labels 1 (fat), 2 (gland)"."""
        names = [
            f"{segment.number} ({segment.name})" if segment.name else str(segment.number) for segment in self.segments
        ]
        more = " and more" if len(names) > 12 else ""
        return f"the label{'s' if len(names) > 1 else ''} {', '.join(names[:12])}{more}" if names else "no labels"


class MaskSet:
    """The mask files of one source, such as a model's output folder, which are all interpreted in the same way.

    A file that lacks the label is empty if other files show that the source writes labels. Only if every file is a
    plain mask is each taken to mark the requested label.
    """

    def __init__(self, paths: Iterable[Path], label: Label) -> None:
        self.paths, self.label = list(paths), labels_named(label)
        self.open = functools.lru_cache(maxsize=1)(MaskFile)
        self._holds: dict[int | str, bool] = {}

    def has(self, label: int | str) -> bool:
        """Return whether any of the files has this label."""
        if label not in self._holds:
            self._holds[label] = any(self.open(path).find(label) for path in self.paths)
        return self._holds[label]

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether every file is a single mask or probability map."""
        return all(self.open(path).is_plain for path in self.paths)

    @property
    def has_names(self) -> bool:
        """Whether the source has several labels, or one with a meaningful name, so that no other name can match it."""
        segments = (segment for path in self.paths for segment in self.open(path).segments)
        return not self.is_plain or not all(_UNNAMED.fullmatch(segment.name) for segment in segments)

    def read(self, path: Path) -> Image:
        """Return one file's mask or probability map for the set's label, or all that it marks if no label applies."""
        file = self.open(path)
        is_whole = not self.label or (file.is_plain and not file.find(self.label) and self.is_plain)
        return file.whole() if is_whole else file.chosen(self.label)

    def refusal(self, label: int | str) -> InputError:
        """Return the error for a label that the source lacks, which lists the labels of its first file."""
        first, where = self.open(self.paths[0]), self.paths[0] if len(self.paths) == 1 else self.paths[0].parent
        holder = "It" if len(self.paths) == 1 else self.paths[0].name
        return InputError(f"{where} has no such label as '{label}'. {holder} holds {first.listed}. Choose another.")


def require_labels(*sources: MaskSet) -> None:
    """Raise `InputError` unless each label of the first source is in some file of some source.

    A label given by name must also be in every source that has other labels or names, since it means nothing there
    otherwise.
    """
    for label in sources[0].label:
        holders = [source for source in sources if source.has(label)]
        for source in sources:
            if not holders or (isinstance(label, str) and source not in holders and source.has_names):
                raise source.refusal(label)


def read_mask(path: str | Path, label: Label = None, may_lack: bool = False) -> Image:
    """Return a file's mask, or that of ``label``, as an `Image` of 0 and 1.

    With ``may_lack``, as in a cohort, a file without the label gives an empty mask.
    """
    masks = MaskSet([Path(path)], label)
    if masks.label and not may_lack:
        require_labels(masks)
    return as_binary(MaskFile(path).chosen(label) if masks.label and may_lack else masks.read(Path(path)))


def read_outline(path: str | Path) -> Image:
    """Return a mask as an `Image` of 0 and 1, for inputs where the user cannot choose a label."""
    return as_binary(MaskFile(path).whole(remedy="Save the outline in a file of its own"))


def check_numbers(first: MaskFile, second: MaskFile, label: Label) -> None:
    """Raise `InputError` if a requested label number belongs to a segment that the second file numbers differently."""
    numbers = {
        folded(segment.name): segment.number for segment in second.segments if not _UNNAMED.fullmatch(segment.name)
    }
    for segment in first.find([number for number in labels_named(label) if isinstance(number, int)]):
        if (other := numbers.get(folded(segment.name), segment.number)) != segment.number:
            raise InputError(
                f"'{segment.name}' is label {segment.number} in {first.image.source}, but {other} in "
                f"{second.image.source}. Give the label by its name."
            )


def as_binary(mask: Image) -> Image:
    """Return a mask as 0 and 1, thresholding soft edges at 0.5. A probability map is rejected as ground truth."""
    maximum = mask.data.max()
    if mask.data.dtype.kind == "f" and maximum != 0 and not (maximum >= 0.5 and is_mostly_solid(mask.data)):
        raise InputError(f"{mask.source} is no mask: it holds probabilities. Save it as 0 and 1.")
    return replace(mask, data=(mask.data >= 0.5).view(np.uint8))


def is_mask(data: np.ndarray) -> bool:
    """Return whether an array holds only 0 and at most one other value, which is about 1 or more."""
    maximum = data.max()
    return bool((maximum == 0 or maximum > 1 - _ROUNDING) and ((data == 0) | (data == maximum)).all())


def is_mostly_solid(data: np.ndarray) -> bool:
    """Return whether much of the marked region is at the maximum, as in a mask that was smoothed or resampled."""
    maximum = float(data.max())
    solid, half, faint = (np.count_nonzero(data >= fraction * maximum) for fraction in (1 - 2 * _ROUNDING, 0.5, 0.1))
    return bool(4 * solid >= half and faint <= 3 * half)


def _is_antialiased(data: np.ndarray) -> bool:
    """Return whether the greys below 255 occur only at edges: none fills 3 x 3 pixels, as a label would."""
    from scipy import ndimage

    lowest, highest = (
        rank_filter(data, 3, axes=(-2, -1)) for rank_filter in (ndimage.minimum_filter, ndimage.maximum_filter)
    )
    is_grey = (data > 0) & (data < 255)
    return (
        not (is_grey & (lowest == highest)).any()
        and is_mostly_solid(data)
        and bool((highest[is_grey] > data[is_grey]).all())
    )


def _cleaned(image: Image) -> Image:
    """Undo what saving can do to a mask: an inverted display, NaN for the background, rounding and JPEG ringing."""
    data = image.data
    if image.layers:
        return image
    if image.white is not None:
        # Writers differ on whether inversion applies to a mask, so take the version with more background on its border.
        stored = (image.white - data.astype(np.float32)).astype(data.dtype)
        data = stored if _border_zeros(stored) >= _border_zeros(data) else data
    if data.dtype.kind == "f":
        data = _as_labels(data)
    elif image.format.startswith("JPEG") and ((data > 64) & (data < 192)).sum() < 0.2 * (data >= 192).sum():
        data = np.where(data >= 128, np.uint8(255), np.uint8(0))
    return replace(image, data=data)


def _as_labels(data: np.ndarray) -> np.ndarray:
    """Round floats to labels if each distinct value is close to a different integer. NaN then becomes 0."""

    def labels_in(values: np.ndarray) -> np.ndarray | None:
        marked = np.unique(values[np.abs(values) > 0])
        rounded = np.rint(marked)
        is_whole = np.isfinite(marked).all() and (np.abs(marked - rounded) <= _ROUNDING * np.abs(rounded)).all()
        return rounded if is_whole and len(np.unique(rounded)) == len(marked) else None

    # Testing a subsample first rules out most probability maps cheaply.
    if (
        labels_in(data.ravel()[:: 1 + data.size // 10**5]) is None
        or (labels := labels_in(data)) is None
        or not len(labels)
    ):
        return data
    rounded = np.rint(data)
    rounded[np.isnan(rounded)] = 0
    return rounded.astype(np.uint8) if 0 < labels[0] <= labels[-1] <= 255 else rounded


def _border_zeros(data: np.ndarray) -> int:
    return int(np.count_nonzero(data[..., [0, -1], :] == 0) + np.count_nonzero(data[..., [0, -1]] == 0))
