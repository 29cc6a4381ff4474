"""Tables that were made elsewhere for a run's exported cases: a score for each item, or a density for each case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.names import folded, match_cases, plain_name, stem_of
from deepvct.engine.formats.tables import CASE, Row, Table, read_table
from deepvct.engine.models.data import ModelInput, ModelOutput, OutputSpec
from deepvct.engine.models.external.base import CaseAddress, ExportedCohort
from deepvct.engine.models.external.files import BLIND_NAME
from deepvct.engine.models.external.scales import recognised

_NAME_COLUMNS, _SCORE_COLUMNS = ("item", *CASE), ("score", "probability", "prediction")


class ScoreTable:
    """A row for each item; or, where the items have fixed names, a row for each case with a column for each."""

    def __init__(
        self, name: str, table: Table, arm: str, cohort: ExportedCohort, column: str | None, declared: str
    ) -> None:
        self._name, self._output, self._declared, self._source = name, cohort.output, declared, table.columns.source
        if not table.rows:
            raise InputError(f"{self._source} has no rows under its header. Give a score for each item.")
        columns = table.rows[0].cells
        scores = [key for key in ([column] if column else _SCORE_COLUMNS) if table.columns.key(key) in columns]
        self._column = scores[0] if scores else None
        self._in_arm = f" in the arm {arm}" if len(cohort.arms) > 1 else ""
        self._rows: dict[str, Row] = {}
        for row in table.rows:
            item = _item_of(row)
            is_for_arm = BLIND_NAME.fullmatch(item) or _arm_of(row, cohort) == arm
            if is_for_arm and (first := self._rows.setdefault(item, row)).cells != row.cells:
                raise InputError(f"{row.place}: '{item}' stands twice, first at line {first.line}. Remove one.")

    @staticmethod
    def read_file(path: Path, output: OutputSpec, column: str | None) -> Table:
        return read_table(path, [_NAME_COLUMNS, (column,) if column else (*_SCORE_COLUMNS, *output.item_names[:1])])

    def has(self, address: CaseAddress) -> bool:
        return not self._rows.keys().isdisjoint((address.case, *address.items, *address.blind_items))

    def read(self, address: CaseAddress, inputs: ModelInput) -> ModelOutput:
        if self._column is None:
            cells = [(address.case, name) for name in self._output.item_names]
        elif len(address.items) == 1 and address.case in self._rows:
            cells = [(address.case, self._column)]
        else:
            is_blind = any(map(BLIND_NAME.fullmatch, self._rows)) and self._rows.keys().isdisjoint(address.items)
            cells = [(name, self._column) for name in (address.blind_items if is_blind else address.items)]
        scores = [self._rows[name].number(column) if name in self._rows else None for name, column in cells]
        if None in scores:
            may_be_other_target = self._output.targets and set(scores) == {None}
            hint = f" For another target than {inputs.metadata['target']}, name it." if may_be_other_target else ""
            raise InputError(
                f"{self._source} has no score for {cells[scores.index(None)][0]}{self._in_arm}. "
                f"Give one for each item, named as in the export.{hint}"
            )
        return recognised(np.array(scores)[:, None], inputs, self._output, self._declared, self._name)


def _item_of(row: Row) -> str:
    return folded(stem_of((row.text("item") or row.case).replace("\\", "/").rpartition("/")[2]))


def _arm_of(row: Row, cohort: ExportedCohort) -> str:
    """Return the arm that a row names, by its name or its folder's. With one arm it need name none."""
    if (text := row.text("arm")) is None and len(cohort.arms) == 1:
        return cohort.arms[0]
    for arm, folder in cohort.arm_folders.items():
        if text and plain_name(text) in (plain_name(arm), plain_name(folder)):
            return arm
    if text is None:
        raise InputError(f"{row.place} names no arm, but the run has several. Add a column arm.")
    raise InputError(f"{row.place}: there is no arm '{text}'. {suggest(text, cohort.arm_folders)}")


@dataclass(frozen=True)
class DensityTable:
    densities: Mapping[str, float]
    """By case, as fractions."""

    def has(self, address: CaseAddress) -> bool:
        return address.case in self.densities or address.blind_items[0] in self.densities

    def read(self, address: CaseAddress, inputs: ModelInput) -> ModelOutput:
        if not self.has(address):
            raise InputError(f"The table has no density for {address.blind_items[0]} ({address.case}). Add each.")
        return ModelOutput(
            np.array(self.densities.get(address.case, self.densities.get(address.blind_items[0]))), "value"
        )


def read_densities(
    path: Path, column: str, unit: str, cohort: ExportedCohort
) -> tuple[dict[str, DensityTable], list[str]]:
    """Return each arm's densities, and remarks on the rows that play no part."""
    table = read_table(path, [_NAME_COLUMNS, column])
    blind = {
        _item_of(row): row
        for row in table.rows
        if BLIND_NAME.fullmatch(_item_of(row)) and row.number(column) is not None
    }
    rows = dict.fromkeys(cohort.arms, blind) if blind else _rows_by_arm(table, column, cohort)
    fractions = _fractions(path, column, unit, [row for in_arm in rows.values() for row in in_arm.values()])
    unused = table.left_out([row for row in table.rows if row not in fractions], "no case of this model, or no density")
    densities = {arm: DensityTable({case: fractions[row] for case, row in rows[arm].items()}) for arm in rows}
    return densities, table.remarks + unused


def _rows_by_arm(table: Table, column: str, cohort: ExportedCohort) -> dict[str, dict[str, Row]]:
    known, in_arm = match_cases((row.case for row in table.rows), cohort.cases), dict[str, list[Row]]()
    for row in (row for row in table.rows if row.case in known):
        arm = _arm_of(row, cohort)
        if row.number(column) is not None:
            in_arm.setdefault(arm, []).append(row)
    rows = {arm: table.by_case(set(known.values()), in_arm.get(arm, []))[0] for arm in cohort.arms}
    for arm in rows:
        if missing := [case for case in cohort.named("test") if case not in rows[arm]]:
            where = f" of the arm {arm}" if len(rows) > 1 else ""
            raise InputError(
                f"{table.columns.source} has no density for {len(missing)} test cases{where}: "
                f"{', '.join(missing[:5])}. Add each."
            )
    return rows


def _fractions(path: Path, column: str, unit: str, rows: Sequence[Row]) -> dict[Row, float]:
    """A % sign in the cells or the heading decides the unit. Without one, a value over 1 shows a percentage."""
    values = {row: float(row.number(column) or 0) for row in rows}
    is_marked = any(row.is_percent(column) for row in rows)
    if is_marked and unit == "share":
        raise InputError(f"{path} gives percentages, but the model's unit is share. Leave the unit out.")
    if not is_marked and (unit == "percent" or (unit == "auto" and max(values.values()) > 1)):
        if unit == "auto" and set(values.values()) <= {1, 2, 3, 4}:
            raise InputError(f"{path} seems to hold density grades. Give shares, or set unit: percent if they are.")
        values = {row: value / 100 for row, value in values.items()}
        over = [row for row, value in values.items() if value > 0.01]
        if unit == "auto" and 2 * len(over) < len(rows):
            raise InputError(
                f"{over[0].place}: {over[0].text(column)} is over 1, but most densities there are not. "
                "Mend it, or put % in the heading if all are percentages."
            )
    for row, value in values.items():
        if not 0 <= value <= 1:
            raise InputError(f"{row.place}: {row.text(column)} is no density. Give 0 to 1, or 0 to 100%.")
    return values
