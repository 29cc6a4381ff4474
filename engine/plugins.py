"""All that the author of a task, a model, a phantom generator or a reconstruction needs. See docs/plugins.md."""

from deepvct.engine.errors import InputError
from deepvct.engine.formats.layers import Layers
from deepvct.engine.kernels.device import Device
from deepvct.engine.materials import MATERIALS
from deepvct.engine.models.base import Cost, Learner, Model, SampleSize, Setup
from deepvct.engine.models.data import (
    Example,
    ModelInput,
    ModelOutput,
    OutputSpec,
    Predictor,
    Runtime,
    Tensors,
    TrainingData,
)
from deepvct.engine.phantoms.phantom import AIR, Phantom, Tissue, mixed_tissue, seated_grid
from deepvct.engine.phantoms.spec import PhantomGenerator
from deepvct.engine.reconstruction.projector import Projector, ScanData
from deepvct.engine.reconstruction.spec import Reconstructor
from deepvct.engine.reconstruction.truth import lesion_share, tissue_share
from deepvct.engine.registry import register
from deepvct.engine.spec import Unused, setting
from deepvct.engine.tasks.acquisition import Acquisition
from deepvct.engine.tasks.base import (
    CaseFiles,
    CaseScore,
    Evaluation,
    OperatingPoint,
    Prediction,
    Sample,
    Task,
    Validation,
)
from deepvct.engine.tasks.findings import Chart, Findings, Listing, Metric, View
from deepvct.engine.tasks.segmentation import SegmentationTask
from deepvct.engine.volume import Grid, Volume, resampled

__all__ = [
    "AIR",
    "MATERIALS",
    "Acquisition",
    "CaseFiles",
    "CaseScore",
    "Chart",
    "Cost",
    "Device",
    "Evaluation",
    "Example",
    "Findings",
    "Grid",
    "InputError",
    "Layers",
    "Learner",
    "Listing",
    "Metric",
    "Model",
    "ModelInput",
    "ModelOutput",
    "OperatingPoint",
    "OutputSpec",
    "Phantom",
    "PhantomGenerator",
    "Prediction",
    "Predictor",
    "Projector",
    "Reconstructor",
    "Runtime",
    "Sample",
    "SampleSize",
    "ScanData",
    "SegmentationTask",
    "Setup",
    "Task",
    "Tensors",
    "Tissue",
    "TrainingData",
    "Unused",
    "Validation",
    "View",
    "Volume",
    "lesion_share",
    "mixed_tissue",
    "register",
    "resampled",
    "seated_grid",
    "setting",
    "tissue_share",
]
