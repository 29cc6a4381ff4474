"""The layers and facts of many cases in one file, which NumPy opens as an .npz."""

import functools
import json
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from deepvct.engine.formats.files import replacing
from deepvct.engine.formats.layers import Layers, damaged
from deepvct.engine.volume import Grid, Volume, triple

_INDEX = "index.json"
_FAULTS = (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def write_bundle(path: Path, cases: Iterable[tuple[str, Layers]]) -> None:
    """Write a bundle, keeping only one case in memory at a time."""
    index = {}
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for case, layers in cases:
            index[case] = {
                "facts": layers.metadata,
                "grids": {name: asdict(volume.grid) for name, volume in layers.items()},
            }
            for name, layer in layers.items():
                with file.open(f"{case}/{name}.npy", "w") as stream:
                    np.lib.format.write_array(stream, layer.data, allow_pickle=False)
        with file.open(_INDEX, "w") as stream:
            stream.write(json.dumps(index).encode())


def read_bundle(path: Path) -> dict[str, Layers]:
    """Open a bundle, whose arrays are read lazily."""
    try:
        with zipfile.ZipFile(path) as file:
            index = json.loads(file.read(_INDEX))
    except _FAULTS:
        raise damaged(path) from None
    return {
        case: Layers(
            {name: functools.partial(_read, path, case, name, g) for name, g in entry["grids"].items()}, entry["facts"]
        )
        for case, entry in index.items()
    }


def _read(path: Path, case: str, name: str, grid: dict) -> Volume:
    try:
        with zipfile.ZipFile(path) as file, file.open(f"{case}/{name}.npy") as stream:
            data = np.lib.format.read_array(stream, allow_pickle=False)
    except _FAULTS:
        raise damaged(path) from None
    return Volume(data, Grid(tuple(grid["shape"]), triple(grid["spacing_mm"]), triple(grid["origin_mm"])))
