"""The settings of the lesion-ct task."""

from typing import Literal

from deepvct.engine.spec import setting
from deepvct.engine.tasks.segmentation import SegmentationTask


class LesionCtSettings(SegmentationTask):
    kind: Literal["lesion-ct"] = "lesion-ct"
    side_mm: float = setting(
        35.0, "Side of the volume around a seed; also the width of an image with no pixel size", "mm", ge=5, le=100
    )
    label: str = setting("malignant", "For your own images: the table's column that is 1 or yes for malignant")
    folds: int = setting(10, "Of the cross-validation, which keeps a scan's lesions together", ge=2, le=50)
    repeats: int = setting(5, "How many times the folds are drawn, for the out-of-fold AUC", ge=1, le=100)
    most_features: int = setting(4, "The sequential selection stops at this many, or when none helps", ge=1, le=23)
