"""Cone-beam projection and back-projection, for a source that circles the x axis in the plane x = 0.

The detector's columns run along that axis, as the volume's rows do, so the rays of one detector row meet a row of
voxels at a single magnification. Whole rows are therefore blended first, which vectorises, and only then stretched. On
the CPU, rows of nearly the same magnification are summed and stretched together, which moves none of them by more than
half a voxel.
"""

import numpy as np
from numba import prange

from deepvct.engine.kernels.device import CPU, CudaDevice, Device
from deepvct.engine.kernels.jit import borrowing, helper, inline, threaded
from deepvct.engine.volume import Array, Grid

_ONE = np.float32(1)
_MOST_SHIFT = 0.3


def fan_table(source: np.ndarray, corner: np.ndarray, row_step: np.ndarray) -> np.ndarray:
    """Return a (views, 6) table in mm: the (z, y) of the source, of the detector's corner, and of its row step."""
    return np.column_stack([source[:, :2], corner[:, :2], row_step[:, :2]])


def project_cone(volume: Array, grid: Grid, fans: np.ndarray, shape: tuple[int, int], device: Device = CPU) -> Array:
    """Return the line integrals of a volume by Joseph's method, as (views, rows, columns), with lengths in mm.

    The pixels are square, and their first column begins at x = 0.
    """
    volume, out = device.put(volume, np.float32), device.xp.zeros((len(fans), *shape), np.float32)
    frame = np.array([*grid.origin_mm, *grid.spacing_mm])
    if isinstance(device, CudaDevice):
        device.launch("cone", "project_cone", out.size, volume, *grid.shape, frame, fans, *shape, out)
    else:
        _project(volume, _row_lengths(volume), frame, CPU.put(fans), out)
    return out


def back_project_cone(images: Array, grid: Grid, fans: np.ndarray, weighted: bool, device: Device = CPU) -> Array:
    """Back-project (views, rows, columns) images, and return their sum over the views as a (z, y, x) volume.

    If ``weighted``, each view is weighted by the square of the voxel's magnification.
    """
    images, out = device.put(images, np.float32), device.xp.zeros(grid.shape, np.float32)
    frame = np.array([*grid.origin_mm, *grid.spacing_mm])
    if isinstance(device, CudaDevice):
        device.launch(
            "cone", "back_project_cone", out.size, images, *images.shape, frame, fans, weighted, *grid.shape[1:], out
        )
    else:
        _back_project(images, frame, CPU.put(fans), bool(weighted), out)
    return out


@threaded
def _row_lengths(volume: Array) -> Array:
    """Return, for each (z, y) row, the number of voxels up to and including its last non-zero one."""
    lengths = np.zeros(volume.shape[:2], np.int64)
    for z in prange(len(volume)):
        for y in range(volume.shape[1]):
            count = volume.shape[2]
            while count and volume[z, y, count - 1] == 0:
                count -= 1
            lengths[z, y] = count
    return lengths


@inline
def _add_rows(line: Array, data: Array, rows: Array, weight: Array, other: Array, low: int, high: int) -> None:
    """Add a weighted sum of two rows of ``data`` to ``line``. ``rows`` holds the first two indices of each."""
    a, b, c, d = np.uint64(rows[0]), np.uint64(rows[1]), np.uint64(rows[2]), np.uint64(rows[3])
    for k in range(np.uint64(low), np.uint64(high)):
        line[k] += weight * data[a, b, k] + other * data[c, d, k]


@borrowing
def _add_stretched(out: Array, line: Array, start: float, step: float, count: int) -> None:
    """Add ``line``, interpolated at ``start + k * step``, to each ``out[k]``. Its first value extends backward."""
    first = min(max(int(np.ceil(-start / step)), 0), len(out))
    for k in range(first):
        out[k] += line[0]
    start32, step32 = np.float32(start), np.float32(step)
    for k in range(np.uint32(first), np.uint32(min(max(int(np.ceil((count - start) / step)), 0), len(out)))):
        at = max(start32 + np.float32(np.int32(k)) * step32, np.float32(0))
        cell = np.uint32(np.int32(at))
        out[k] += line[cell] + (at - np.float32(np.int32(cell))) * (line[cell + np.uint32(1)] - line[cell])


@threaded
def _project(volume: Array, row_lengths: Array, frame: Array, fans: Array, out: Array) -> None:
    for view in prange(len(out)):
        _project_view(volume, row_lengths, frame, fans[view], out[view])


@helper
def _project_view(volume: Array, row_lengths: Array, frame: Array, fan: Array, out: Array) -> None:
    rows, columns = out.shape
    line, pixel = np.zeros(volume.shape[2] + 2, np.float32), np.hypot(fan[4], fan[5])
    source = ((fan[0] - frame[0]) / frame[3], (fan[1] - frame[1]) / frame[4])
    for row in range(rows):
        dz = fan[2] + (row + 0.5) * fan[4] - fan[0]
        dy = fan[3] + (row + 0.5) * fan[5] - fan[1]
        axis = int(abs(dy) / frame[4] > abs(dz) / frame[3])
        along, across = (dy / frame[4], dz / frame[3]) if axis else (dz / frame[3], dy / frame[4])
        planes, last = volume.shape[axis], volume.shape[1 - axis] - 1
        group = min(1 + int(2 * _MOST_SHIFT * abs(along) * frame[5] / (columns * pixel) + 1), 8)
        for begin in range(0, planes, group):
            count, end = 0, min(begin + group, planes)
            for plane in range(begin, end):
                at = source[1 - axis] + (plane - source[axis]) / along * across
                if not -1 < at < last + 1:
                    continue
                near = int(at + 1) - 1
                fraction, a, b = np.float32(at - near), max(near, 0), min(near + 1, last)
                z0, y0, z1, y1 = (a, plane, b, plane) if axis else (plane, a, plane, b)
                weight, other = (_ONE - fraction) * np.float32(near >= 0), fraction * np.float32(near < last)
                length = max(row_lengths[z0, y0], row_lengths[z1, y1])
                _add_rows(line, volume, (z0, y0, z1, y1), weight, other, 0, length)
                count = max(count, length)
            if count:
                step = ((begin + end - 1) / 2 - source[axis]) / along * pixel / frame[5]
                _add_stretched(out[row], line, step / 2 - frame[2] / frame[5], step, count)
                line[:count] = 0
        for column in range(columns):
            out[row, column] *= np.sqrt(dz * dz + dy * dy + ((column + 0.5) * pixel) ** 2) / abs(along)


@threaded
def _back_project(images: Array, frame: Array, fans: Array, weighted: bool, out: Array) -> None:
    for z in prange(len(out)):
        _back_project_plane(images, frame[0] + z * frame[3], frame, fans, weighted, out[z])


@helper
def _back_project_plane(images: Array, z: float, frame: Array, fans: Array, weighted: bool, out: Array) -> None:
    """Back-project one plane. For each row, the views are binned by magnification, and each bin is stretched once."""
    views, rows, columns = images.shape
    pixel, start, end = np.hypot(fans[0, 4], fans[0, 5]), frame[2], frame[2] + out.shape[1] * frame[5]
    line, zooms, places = np.zeros(columns + 2, np.float32), np.empty(views), np.empty(views)
    heads, nexts = np.empty(views + 1, np.int64), np.empty(views, np.int64)
    for y in range(len(out)):
        _find_shadows(fans, z, frame[1] + y * frame[4], pixel, zooms, places)
        least, spread = zooms.min(), zooms.max() - zooms.min() + 1e-12
        bins = min(1 + int(spread / least * max(abs(start), abs(end)) / (2 * _MOST_SHIFT * frame[5])), views)
        heads[: bins + 1] = -1
        for view_index in range(views):
            if -1 < places[view_index] < rows:
                bin_index = int((zooms[view_index] - least) * (bins / spread))
                nexts[view_index], heads[bin_index] = heads[bin_index], view_index
        for slot in range(bins + 1):
            view = heads[slot]
            if view < 0:
                continue
            low = min(max(int(start * zooms[view] / pixel) - 3, 0), columns)
            high = min(max(int(end * zooms[view] / pixel) + 3, low), columns)
            total, count = 0.0, 0
            while view >= 0:
                near, scale = int(places[view] + 1) - 1, np.float32(zooms[view] ** 2 if weighted else 1.0)
                fraction = np.float32(places[view] - near)
                weight, other = (
                    scale * (_ONE - fraction) * np.float32(near >= 0),
                    scale * fraction * np.float32(near < rows - 1),
                )
                _add_rows(line, images, (view, max(near, 0), view, min(near + 1, rows - 1)), weight, other, low, high)
                total += zooms[view]
                count += 1
                view = nexts[view]
            zoom = total / count / pixel
            _add_stretched(out[y], line, start * zoom - 0.5, frame[5] * zoom, high)
            line[low:high] = 0


@borrowing
def _find_shadows(fans: Array, z: float, y: float, pixel: float, zooms: Array, places: Array) -> None:
    """Fill ``zooms`` and ``places`` with a voxel row's magnification and detector row in each view."""
    for view in range(len(fans)):
        to_z, to_y, dz, dy = (
            fans[view, 2] - fans[view, 0],
            fans[view, 3] - fans[view, 1],
            z - fans[view, 0],
            y - fans[view, 1],
        )
        step_z, step_y = fans[view, 4], fans[view, 5]
        zooms[view] = zoom = (to_y * step_z - to_z * step_y) / (dy * step_z - dz * step_y)
        places[view] = ((zoom * dz - to_z) * step_z + (zoom * dy - to_y) * step_y) / pixel**2 - 0.5
