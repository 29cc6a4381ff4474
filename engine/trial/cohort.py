"""The cases of a trial, their seeds, and the phantom that each one draws."""

import copy
import functools
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, field_validator

from deepvct.engine.errors import InputError
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.registry import DEFAULT_KINDS, load, parse_plugin
from deepvct.engine.spec import Labels, Spec, SpecError, Unused, setting
from deepvct.engine.trial.keys import assign, is_draw, leaves, look_up
from deepvct.engine.trial.settings import single_settings

SPLITS = ("train", "validation", "test")
MAX_CASES = 100_000
_MOST_COMBINATIONS = 256


class Files(Spec):
    """Your own cases. The counts then give the proportions of the splits, unless a cases.csv gives each case's."""

    of: Literal["phantoms", "images"] = setting(
        "phantoms", "Label volumes, which are scanned; or reconstructed volumes in images/, with masks/"
    )
    folder: str = setting("cohort", "The folder, relative to the trial file", min_length=1)
    labels: str = setting("victre", "For phantoms: victre, or a label table's file", min_length=1)
    breast: Literal["left", "right", "whole"] | None = setting(
        None, "For phantoms that are patients' scans of both breasts: which one; or whole, for all as it lies"
    )
    label: Labels = setting(None, "For masks of several labels, segments or layers: the numbers or names that count")
    table: str = setting("cases.csv", "In that folder: each case's patient, split or label", min_length=1)
    patient: str | None = setting(
        None, "That table's column of patients, if it has no usual name; none if each case is a patient", min_length=1
    )
    grown: int = setting(0, "For a hybrid cohort: phantoms that are grown as well, to train on", ge=0, le=MAX_CASES)
    spacing_mm: tuple[PositiveFloat, ...] | None = setting(
        None,
        "For files that do not state it: one number, or three in the array's order",
        "mm",
        min_length=1,
        max_length=3,
    )

    @field_validator("spacing_mm", mode="before")
    @classmethod
    def _one_or_three(cls, given: Any) -> Any:
        return [given] if isinstance(given, int | float) else given

    def unused(self) -> Iterator[Unused]:
        if self.of == "images":
            yield Unused("labels breast", "the files are images")
        else:
            yield Unused("label", "the files are phantoms, whose labels the table in labels explains")


class Cohort(Spec):
    """The number of phantoms in each split. No phantom is in two."""

    train: int = setting(32, "Phantoms that the models learn from", ge=0, le=MAX_CASES)
    validation: int = setting(4, "Phantoms on which each model's threshold is fixed", ge=0, le=MAX_CASES)
    test: int = setting(8, "Phantoms that the results are measured on", ge=1, le=MAX_CASES)
    splits: int = setting(1, "Assign all the cases to those three this many times", ge=1, le=20)
    files: Files | None = setting(None, "A folder of cases, in place of grown phantoms")

    @property
    def is_images(self) -> bool:
        """Whether its cases are reconstructed volumes, of which nothing is simulated."""
        return self.files is not None and self.files.of == "images" and not self.files.grown

    def cases(self, *splits: str) -> list["Case"]:
        return [Case(split, index) for split in splits or SPLITS for index in range(getattr(self, split))]


@dataclass(frozen=True)
class Case:
    split: str
    index: int

    @property
    def name(self) -> str:
        return f"{self.split}-{self.index:04}"

    @classmethod
    def named(cls, name: str) -> "Case":
        split, _, index = name.partition("-")
        if split not in SPLITS or not index.isdecimal():
            raise InputError(f"'{name}' is no case. Name one by its split and number, such as test-0003.")
        return cls(split, int(index))

    def rng(self, seed: int, stage: str) -> np.random.Generator:
        """The random stream of one stage. Arms share it, which pairs their comparisons."""
        key = (SPLITS.index(self.split), self.index, zlib.crc32(stage.encode()))
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def generator_class(phantom: Mapping[str, Any]) -> type[PhantomGenerator]:
    return load("phantoms", phantom.get("kind", DEFAULT_KINDS["phantoms"]))


@functools.cache
def _counts(generator: type[PhantomGenerator]) -> set[str]:
    """Return the keys of the settings that are whole numbers."""
    return {setting.key for setting in single_settings(generator) if setting.types[0] is int}


def draws_in(phantom: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    return {key: value for key, value in leaves(phantom) if is_draw(value)}


def draw_phantom(phantom: Mapping[str, Any], seed: int, case: Case) -> PhantomGenerator:
    """The phantom of one case.

    A list is dealt like a pack of cards, shuffled again when it runs out, so that a small cohort is balanced too.
    It may hold ranges, from which the value is then drawn.
    """
    values = {}
    for key, draw in draws_in(phantom).items():
        value: Any = draw
        if "one_of" in draw:
            deal, place = divmod(case.index, len(draw["one_of"]))
            value = draw["one_of"][Case(case.split, deal).rng(seed, key).permutation(len(draw["one_of"]))[place]]
        if is_draw(value):
            # A range within a list needs a stream apart from the one that shuffles the list.
            (low, high), rng = value["between"], case.rng(seed, key if value is draw else f"{key} within")
            is_count = key in _counts(generator_class(phantom))
            value = int(rng.integers(int(low), int(high) + 1)) if is_count else float(rng.uniform(low, high))
        values[key] = value
    return _with(phantom, values)


def extreme_phantoms(phantom: Mapping[str, Any]) -> Iterator[PhantomGenerator]:
    """The phantoms at the ends of the ranges and at each listed value. Refuses a draw that cannot be made."""
    if is_draw(phantom):
        raise SpecError("", {"": "the cohort draws single settings, not the whole phantom. Move the draw to one."})
    if is_draw(phantom.get("kind")):
        raise SpecError("", {"kind": "the cohort cannot draw the generator. Make it a factor."})
    choices = {key: _choices(key, draw) for key, draw in draws_in(phantom).items()}
    first = {key: values[0] for key, values in choices.items()}
    for key, values in choices.items():
        yield from (_with(phantom, first | {key: value}) for value in values)
    for chosen in islice(product(*choices.values()), _MOST_COMBINATIONS):
        yield _with(phantom, dict(zip(choices, chosen, strict=True)))


def distinct_phantoms(phantom: Mapping[str, Any]) -> tuple[PhantomGenerator, ...]:
    """`extreme_phantoms` of valid settings, each once. They are remembered, since most arms share them."""
    return _distinct_phantoms(json.dumps(phantom))


@functools.lru_cache(maxsize=256)
def _distinct_phantoms(text: str) -> tuple[PhantomGenerator, ...]:
    return tuple(dict.fromkeys(extreme_phantoms(json.loads(text))))


def with_defaults(phantom: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of the phantom, each a valid value or a valid draw."""
    try:
        return json.loads(_with_defaults(json.dumps(phantom, default=str)))
    except TypeError:
        raise SpecError("", {"": "a key is not a name. Write each setting as 'name: value'."}) from None


@functools.lru_cache(maxsize=256)
def _with_defaults(text: str) -> str:
    """Remembered, since every arm asks and most share their phantoms."""
    phantom = json.loads(text)
    first, *_ = extreme_phantoms(phantom)
    data = first.model_dump(mode="json")
    for key, draw in draws_in(phantom).items():
        assign(data, key, draw)
    return json.dumps(data)


def _choices(key: str, draw: Mapping[str, Any]) -> list[Any]:
    (word, values), *others = draw.items()
    if others or not isinstance(values, list | tuple) or not values:
        raise SpecError("", {key: "a draw is {one_of: [a, b, c]} or {between: [low, high]}. Write one of those."})
    numbers = all(type(value) in (int, float) for value in values)
    if word == "between" and not (numbers and len(values) == 2 and values[0] <= values[1]):
        raise SpecError("", {key: f"'between' takes two numbers, the lower first, but has {values}. Change them."})
    if any(is_draw(value) and "between" not in value for value in values):
        raise SpecError("", {key: "a list may hold ranges, but no further lists. Write their values out."})
    return [end for value in values for end in (_choices(key, value) if is_draw(value) else [value])]


def _with(phantom: Mapping[str, Any], values: Mapping[str, Any]) -> PhantomGenerator:
    data = copy.deepcopy(dict(phantom))
    for key, value in values.items():
        assign(data, key, value)
    try:
        return parse_plugin(PhantomGenerator, data)
    except SpecError as error:
        hint = " To draw from a list, write {one_of: [...]}."
        listed = {
            key
            for key in error.problems
            if isinstance(look_up(data, key), list) and not key.endswith(("gland", "at_mm"))
        }
        raise SpecError("", {key: text + hint * (key in listed) for key, text in error.problems.items()}) from None
