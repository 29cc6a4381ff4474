"""The DeepVCT engine. Each name loads its module on first use, so importing this is instant.

>>> from deepvct import engine
>>> trial = engine.load_trial("density")
>>> run = engine.run(trial, out="runs/density")  # doctest: +SKIP
>>> run.summary  # doctest: +SKIP
"""

import importlib
from typing import Any

_HOMES = {
    "api": ("FailedCases", "add_model", "open_run", "plan", "run"),
    "bench.suite": ("benchmark",),
    "errors": ("DeepVctError", "InputError"),
    "exchange.export": ("export",),
    "exchange.acr": ("acr",),
    "exchange.lesions": ("features", "segment"),
    "exchange.masks": ("score",),
    "exchange.prediction": ("predict",),
    "exchange.reconstructing": ("reconstruct_files",),
    "exchange.roc": ("roc",),
    "formats.images": ("describe", "read_image"),
    "imaging.scan": ("scan",),
    "imaging.spec": ("Exposure", "Physics", "System", "load_system"),
    "kernels.device": ("choose_device",),
    "phantoms.compartments": ("make_phantom",),
    "phantoms.spec": ("PhantomSpec",),
    "reconstruction.methods": ("reconstruct", "reconstruct_regions"),
    "reconstruction.spec": ("Reconstruction",),
    "reconstruction.truth": ("tissue_share",),
    "report.analyses": ("chart",),
    "simulation": ("load_phantom", "simulate"),
    "trial.files": ("load_trial", "make_trial", "new_trial", "save_system"),
    "trial.folder": ("Run",),
    "trial.spec": ("Trial",),
    "validation.suite": ("validate",),
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
