"""Compiling the CPU kernels in advance, so that a job can explain the wait and its workers need not compile them."""

import sys
from pathlib import Path

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name

from deepvct.engine.kernels import (
    anatomy,
    compartments,
    cone,
    flood,
    images,
    labels,
    random,
    shadows,
    siddon,
    splat,
    texture,
    tiles,
    transport,
)
from deepvct.engine.kernels.jit import cache_indexes
from deepvct.engine.volume import Grid


def is_compiled() -> bool:
    """Return whether numba's cache holds every kernel, for these source files and this CPU."""
    receipt = _receipt()
    return receipt.is_file() and receipt.read_text(encoding="utf-8") == _state()


def compile_kernels() -> None:
    """Compile every CPU kernel by running it once on tiny arrays. Kernels that are already cached are only loaded."""
    seeds = compartments.seed_table(np.zeros((1, 3)), np.eye(3)[None], np.zeros(1), np.array([compartments.DENSE]))
    depth = np.full((2, 2), 2)
    volume = compartments.label_compartments(seeds, (0.5, 0.5), depth, depth, 2)
    labels.blend_planes(labels.label_share(volume, range(1), (0, 1, 0, 1), (2, 2)), 0, 1, 2)
    labels.thin_labels(volume, (1, 1, 1), 0)
    maps, weights = np.tile((0.0, 1.0), (1, 2, 2)), np.ones((4, 2))
    pair = splat.project_labels(volume, weights, maps, (2, 2), [slice(0, 2)], np.ones((1, 1, 2, 1)))[0]
    shadows.sum_shadows(pair, maps, (2, 2))
    shadows.least_reach(pair[0], maps, 2)
    siddon.trace(volume, weights[:, 0], Grid(volume.shape, (1, 1, 1), (0, 0, 0)), np.ones(3), np.zeros((1, 3)))
    texture.relabel(volume, pair, np.ones((1, 7)), 0, np.zeros((8, texture.LEVELS)))
    fans, box = np.array([(9.0, 0, -9, -1, 0, 1)]), Grid(pair.shape, (1, 1, 1), (0, 0, 0))
    cone.back_project_cone(cone.project_cone(pair, box, fans, (2, 2)), box, fans, True)
    flood.join_levels(np.zeros((3, 3, 3), np.uint8), 13)
    _compile_anatomy()
    _compile_images(pair)
    _compile_transport(volume)
    _receipt().write_text(_state(), encoding="utf-8")


def _compile_anatomy() -> None:
    tiles.smooth_noise(np.zeros((3, 1)))
    floats = (np.zeros((2, 2, 2, anatomy.CHANNELS)), np.ones(7), np.ones((5, 6)), np.zeros((0, 8)))
    lists = (np.zeros(2, np.int32), np.zeros(0, np.int32))
    breast = anatomy.Anatomy._make([*(array.astype(np.float32) for array in floats), *lists])
    anatomy.label_volume(breast, np.zeros((anatomy.LAW_ROWS, anatomy.LAW_COLUMNS)), (1, 1, 1))


def _compile_images(pair: np.ndarray) -> None:
    images.look_up(pair, np.zeros((2, 2, 2)), np.ones(2))
    images.convolve(pair[0], np.ones(1))
    images.white_noise((2, 2), 0)
    images.bin_pixels(pair[0], 2)
    images.warp(pair[0], np.eye(3), (2, 2))
    images.warp(pair[0], np.ones((3, 3)), (2, 2))


def _compile_transport(volume: np.ndarray) -> None:
    tables = np.ones((1, 7)), np.ones((4, 2, 4)), np.ones((1, 2)), np.ones((4, 2, 2, 2))
    beam = transport.Beam(np.ones((1, 3)), np.ones((1, 4)), np.zeros(1))
    receptor = transport.Receptor(np.ones((2, 1)), np.ones(5))
    transport.transport(transport.Scene(volume, *tables), beam, receptor, (1, 1), 1, 0)


def _receipt() -> Path:
    """Return the path of the compilation record. It lies in numba's cache folder, so it is deleted with the cache."""
    return Path(random.scramble.stats.cache_path) / f"compiled.{sys.implementation.cache_tag}.txt"


def _state() -> str:
    """Return, as text, what numba checks before it trusts its cache, and the names of the cache's indexes."""
    sources = [(path.name, path.stat()) for path in sorted(Path(__file__).parent.glob("*.py"))]
    lines = [
        f"numba {numba.__version__}",
        get_host_cpu_name(),
        *(path.name for path in cache_indexes(_receipt().parent)),
    ]
    return "\n".join(lines + [f"{name} {status.st_size} {status.st_mtime_ns}" for name, status in sources])
