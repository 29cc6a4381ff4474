"""The one way to read a mask: which of a file's labels, segments or layers is meant."""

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
"""A label's number or a segment's name; or several, which are joined."""

MOST_LABELS = 32
"""A file of more whole values than this holds no labels, unless one of them is asked for."""
_ROUNDING = 0.01
_UNNAMED = re.compile(r"(segment(ation)?|label|mask|roi|#[0-9a-f]{6})?[\W_]*\d*", re.IGNORECASE)
_PLAIN_VALUES = (1, 255, 65535)


def labels_named(label: Label) -> tuple[int | str, ...]:
    """Numbers as numbers, however they were typed: 2, "2", 2.0 or "1,2"."""
    chosen: list[int | str] = []
    for each in label if isinstance(label, list | tuple) else () if label is None else (label,):
        text = str(each).strip().removesuffix(".0")
        is_numeric = re.fullmatch(r"-?\d+([\s,;]+-?\d+)*", text)
        chosen += map(int, re.findall(r"-?\d+", text)) if is_numeric else [text]
    return tuple(chosen)


class MaskFile:
    """What a file marks."""

    def __init__(self, path: str | Path) -> None:
        self.image = _cleaned(read_image(path))

    @functools.cached_property
    def values(self) -> np.ndarray:
        """Those other than 0, in order. Of a probability, only the least and the greatest."""
        data = self.image.data
        marked = data[data != 0]
        ends = np.unique([marked.min(), marked.max()]) if len(marked) else marked
        return ends if len(ends) < 2 or (ends % 1).any() else np.unique(marked)

    @functools.cached_property
    def segments(self) -> tuple[Segment, ...]:
        """Those that it declares, or else its whole values."""
        if self.image.segments or (self.values % 1).any() or not np.isfinite(self.values).all():
            return self.image.segments
        return tuple(Segment(int(value), "", 0, int(value)) for value in self.values.tolist())

    @property
    def is_plain(self) -> bool:
        """Whether it is one mask or probability, whose value says nothing of what it marks."""
        if self.image.segments:
            return len(self.image.segments) == 1
        return not self.segments or (len(self.values) == 1 and self.values[0] in _PLAIN_VALUES)

    def find(self, label: Label) -> list[Segment]:
        wanted = labels_named(label)
        names = {folded(each) for each in wanted if isinstance(each, str)}
        has_zero = 0 in wanted and not self.image.segments
        segments = (*self.segments, Segment(0, value=0)) if has_zero else self.segments
        return [each for each in segments if each.number in wanted or folded(each.name) in names]

    def chosen(self, label: Label) -> Image:
        """1 in the labels that are asked for, or their probability. It is empty if the file has none of them."""
        parts = [self.image.segment(each) for each in self.find(label)]
        is_unlabelled = not self.image.segments and self.is_plain and len(self.values) and self.values[0] != 1
        if not parts and is_unlabelled:
            raise InputError(
                f"{self.image.source} is a plain mask or a probability, so it cannot be told whether it marks that "
                "label. Save all the files of its folder alike."
            )
        total = np.minimum(sum(parts), 1) if parts else np.zeros(self.image.data.shape, np.uint8)
        return replace(self.image, data=total, segments=(), layers=())

    def whole(self, has_scores: bool = False, remedy: str = "Choose with --label, or the setting label") -> Image:
        """The one thing that it marks, as 0 and 1. Soft edges and probabilities keep their values, from 0 to 1.

        With ``has_scores`` other values, which are no few labels, are passed on as they are.
        """
        image, values = self.image, self.values
        if image.segments:
            marked = [each for each in image.segments if image.segment(each).any()] or image.segments[:1]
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
        names = [f"{each.number} ({each.name})" if each.name else str(each.number) for each in self.segments]
        more = " and more" if len(names) > 12 else ""
        return f"the label{'s' if len(names) > 1 else ''} {', '.join(names[:12])}{more}" if names else "no labels"


class MaskSet:
    """The files of one source, such as a model's folder, which are all read alike.

    A file that lacks the label is empty where others show that the source writes labels. Only where every file is a
    plain mask is each taken as the label's.
    """

    def __init__(self, paths: Iterable[Path], label: Label) -> None:
        self.paths, self.label = list(paths), labels_named(label)
        self.open = functools.lru_cache(maxsize=1)(MaskFile)
        self._holds: dict[int | str, bool] = {}

    def has(self, label: int | str) -> bool:
        if label not in self._holds:
            self._holds[label] = any(self.open(path).find(label) for path in self.paths)
        return self._holds[label]

    @functools.cached_property
    def is_plain(self) -> bool:
        return all(self.open(path).is_plain for path in self.paths)

    @property
    def has_names(self) -> bool:
        """Whether it has several labels, or one with a name of its own, so that no other name can stand for it."""
        segments = (each for path in self.paths for each in self.open(path).segments)
        return not self.is_plain or not all(_UNNAMED.fullmatch(each.name) for each in segments)

    def read(self, path: Path) -> Image:
        file = self.open(path)
        is_whole = not self.label or (file.is_plain and not file.find(self.label) and self.is_plain)
        return file.whole() if is_whole else file.chosen(self.label)

    def refusal(self, label: int | str) -> InputError:
        first, where = self.open(self.paths[0]), self.paths[0] if len(self.paths) == 1 else self.paths[0].parent
        holder = "It" if len(self.paths) == 1 else self.paths[0].name
        return InputError(f"{where} has no such label as '{label}'. {holder} holds {first.listed}. Choose another.")


def require_labels(*sources: MaskSet) -> None:
    """Each label must be in some file. A name means nothing to a source with other labels or names."""
    for label in sources[0].label:
        holders = [source for source in sources if source.has(label)]
        for source in sources:
            if not holders or (isinstance(label, str) and source not in holders and source.has_names):
                raise source.refusal(label)


def read_mask(path: str | Path, label: Label = None, may_lack: bool = False) -> Image:
    """A file's mask as 0 and 1, or one label's. With ``may_lack``, as in a cohort, a file without it is empty."""
    masks = MaskSet([Path(path)], label)
    if masks.label and not may_lack:
        require_labels(masks)
    return as_binary(MaskFile(path).chosen(label) if masks.label and may_lack else masks.read(Path(path)))


def read_outline(path: str | Path) -> Image:
    """A mask for which no label can be given."""
    return as_binary(MaskFile(path).whole(remedy="Save the outline in a file of its own"))


def check_numbers(first: MaskFile, second: MaskFile, label: Label) -> None:
    """Refuse a number that two segmentations give to different segments, as their names show."""
    numbers = {folded(each.name): each.number for each in second.segments if not _UNNAMED.fullmatch(each.name)}
    for each in first.find([number for number in labels_named(label) if isinstance(number, int)]):
        if (other := numbers.get(folded(each.name), each.number)) != each.number:
            raise InputError(
                f"'{each.name}' is label {each.number} in {first.image.source}, but {other} in {second.image.source}. "
                "Give the label by its name."
            )


def as_binary(mask: Image) -> Image:
    """Soft edges are cut at a half. Probabilities are refused, for they are no truth."""
    top = mask.data.max()
    if mask.data.dtype.kind == "f" and top != 0 and not (top >= 0.5 and is_mostly_solid(mask.data)):
        raise InputError(f"{mask.source} is no mask: it holds probabilities. Save it as 0 and 1.")
    return replace(mask, data=(mask.data >= 0.5).view(np.uint8))


def is_mask(data: np.ndarray) -> bool:
    """Whether an array holds 0 and at most one other value, which is no probability."""
    top = data.max()
    return bool((top == 0 or top > 1 - _ROUNDING) and ((data == 0) | (data == top)).all())


def is_mostly_solid(data: np.ndarray) -> bool:
    """Whether much of what is marked has the greatest value, as in a mask that was smoothed or resampled."""
    top = float(data.max())
    solid, half, faint = (np.count_nonzero(data >= share * top) for share in (1 - 2 * _ROUNDING, 0.5, 0.1))
    return bool(4 * solid >= half and faint <= 3 * half)


def _is_antialiased(data: np.ndarray) -> bool:
    """Whether the greys under 255 are only those of an edge: none fills three pixels by three, as a label would."""
    from scipy import ndimage

    lowest, highest = (each(data, 3, axes=(-2, -1)) for each in (ndimage.minimum_filter, ndimage.maximum_filter))
    is_grey = (data > 0) & (data < 255)
    return (
        not (is_grey & (lowest == highest)).any()
        and is_mostly_solid(data)
        and bool((highest[is_grey] > data[is_grey]).all())
    )


def _cleaned(image: Image) -> Image:
    """Without what saving does to a mask: an inverted display, NaN for the background, rounding, and JPEG's ringing."""
    data = image.data
    if image.layers:
        return image
    if image.white is not None:
        # Writers differ on whether such a header is meant for a mask. Its border is background.
        stored = (image.white - data.astype(np.float32)).astype(data.dtype)
        data = stored if _border_zeros(stored) >= _border_zeros(data) else data
    if data.dtype.kind == "f":
        data = _as_labels(data)
    elif image.format.startswith("JPEG") and ((data > 64) & (data < 192)).sum() < 0.2 * (data >= 192).sum():
        data = np.where(data >= 128, np.uint8(255), np.uint8(0))
    return replace(image, data=data)


def _as_labels(data: np.ndarray) -> np.ndarray:
    """Floats as the whole numbers that they stand for, if each stands for its own. NaN is then 0."""

    def labels_in(values: np.ndarray) -> np.ndarray | None:
        marked = np.unique(values[np.abs(values) > 0])
        whole = np.rint(marked)
        is_whole = np.isfinite(marked).all() and (np.abs(marked - whole) <= _ROUNDING * np.abs(whole)).all()
        return whole if is_whole and len(np.unique(whole)) == len(marked) else None

    # A sample shows most probabilities for what they are.
    if (
        labels_in(data.ravel()[:: 1 + data.size // 10**5]) is None
        or (labels := labels_in(data)) is None
        or not len(labels)
    ):
        return data
    whole = np.rint(data)
    whole[np.isnan(whole)] = 0
    return whole.astype(np.uint8) if 0 < labels[0] <= labels[-1] <= 255 else whole


def _border_zeros(data: np.ndarray) -> int:
    return int(np.count_nonzero(data[..., [0, -1], :] == 0) + np.count_nonzero(data[..., [0, -1]] == 0))
