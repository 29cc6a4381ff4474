"""Answers that were made elsewhere, as models on trial."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import content_hash
from deepvct.engine.models.data import OutputSpec
from deepvct.engine.models.external.base import (
    AGAINST,
    ExportedCohort,
    ExternalModel,
    OpenSubmission,
    Submission,
    Truth,
)
from deepvct.engine.models.external.files import MaskFolder
from deepvct.engine.models.external.tables import ScoreTable, read_densities
from deepvct.engine.spec import Labels, Unused, setting


class Predictions(Submission, ExternalModel):
    """Masks, probabilities or scores that were made elsewhere for the exported cases, each named as in the export."""

    kind: Literal["predictions"] = "predictions"
    path: str = setting(
        ..., "A folder of images, with a folder for each of several arms; or a table of items' scores", min_length=1
    )
    label: Labels = setting(None, "For files of several labels, segments or layers: the numbers or names that count")
    column: str | None = setting(None, "For a table: the column of scores, if it has no usual name", min_length=1)

    def open(self, name: str, cohort: ExportedCohort) -> OpenSubmission:
        path, levels = Path(self.path), cohort.output.levels
        if not path.exists():
            raise InputError(f"There is no folder or table {path}. Check the path.")
        if path.is_file():
            if "item" not in levels or self.label:
                cause = "a label chooses within images" if "item" in levels else "this task needs a folder of images"
                raise InputError(f"{path} is one file, but {cause}. Change models.{name}.")
            table = ScoreTable.read_file(path, cohort.output, self.column)
            scores = {arm: ScoreTable(name, table, arm, cohort, self.column, self.output) for arm in cohort.arms}
            return OpenSubmission(scores, content_hash(path), table.remarks)
        if "voxel" not in levels or self.column:
            cause = "a column is one of a table" if "voxel" in levels else "this task needs a table of items' scores"
            raise InputError(f"{path} is a folder, but {cause}. Give a table such as an export's truth.csv.")
        folders = {arm: MaskFolder(name, path, arm, cohort, self.label, self.output) for arm in cohort.arms}
        files = [{stem: content_hash(file) for stem, file in folder.files.items()} for folder in folders.values()]
        return OpenSubmission(folders, files)

    def unused_for(self, output: OutputSpec) -> Iterator[Unused]:
        yield from super().unused_for(output)
        if "voxel" not in output.levels:
            yield Unused("label", "this task takes no masks")
        if "item" not in output.levels:
            yield Unused("column", "this task takes no table of scores")


class Densities(Submission):
    """A product that returns one density for each exported case."""

    kind: Literal["densities"] = "densities"
    path: str = setting(..., "A table with the columns case and density, and arm if there are several", min_length=1)
    column: str = setting("density", "The column of densities", min_length=1)
    unit: Literal["auto", "percent", "share"] = setting("auto", "auto goes by a % sign, or else by values over 1")
    against: Truth = setting("prevalence", AGAINST)

    @classmethod
    def supports(cls, output: OutputSpec) -> bool:
        return "case" in output.levels

    def open(self, name: str, cohort: ExportedCohort) -> OpenSubmission:
        densities, remarks = read_densities(Path(self.path), self.column, self.unit, cohort)
        return OpenSubmission(densities, content_hash(Path(self.path)), remarks)

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"a table of densities, {Path(self.path).name}, set against each case's {self.against}"
