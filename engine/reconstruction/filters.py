"""The filters of back-projection."""

from collections.abc import Iterator

import numpy as np
from scipy.fft import next_fast_len

from deepvct.engine.errors import InputError
from deepvct.engine.imaging.blur import FREQUENCIES, shortest_taps
from deepvct.engine.imaging.geometry import ProjectionGeometry, travel_directions
from deepvct.engine.kernels.device import CPU, CudaDevice, Device
from deepvct.engine.kernels.images import convolve
from deepvct.engine.reconstruction.preparation import Integrals
from deepvct.engine.reconstruction.spec import ReconstructionSettings
from deepvct.engine.volume import Array, Grid

_OFF_AXIS_DEG = 10.0
_GPU_PIXELS = 2**24


def band_limited(integrals: Integrals, voxel_mm: float, device: Device = CPU) -> Integrals:
    """Return the integrals without the detail that a grid of ``voxel_mm`` would alias; see `alias_window`."""
    ratio = voxel_mm / integrals.views.pixel_mm
    if ratio <= 2:
        return integrals
    taps = device.put(shortest_taps(alias_window(FREQUENCIES, ratio)), np.float32)
    return Integrals(device.xp.stack([convolve(image, taps, device) for image in integrals.values]), integrals.views)


def alias_window(cycles_a_pixel: np.ndarray, pixels_a_voxel: float) -> np.ndarray:
    """Return an anti-aliasing window that falls from 1 at half the grid's Nyquist frequency to 0 at that frequency."""
    return _hann(np.maximum(4 * cycles_a_pixel * pixels_a_voxel - 1, 0))


def ramp_filtered(
    integrals: Integrals, box: Grid, spec: ReconstructionSettings, detector_pixel_mm: float, device: Device = CPU
) -> Array:
    """Return the (views, rows, columns) integrals filtered along the source's travel, for an object filling ``box``.

    A sweep of angle A resolves frequency f to a depth of 1 / (A f), but never worse than the thickness T. So the ramp
    is sqrt((A f)² + 1 / T²), and a uniform slab comes out at its own attenuation. The apodisation and the slice filter
    are Hann windows in f and in f tan(angle) (Mertelmeier 2006).
    """
    views = integrals.views
    middle = (box.low_mm + box.high_mm) / 2
    slopes = views.source[:, 1:] / (views.source[:, :1] - middle[0])
    axes = filter_axes(views)
    slice_mm = spec.plane_spacing_mm if spec.slice_filter_mm is None else spec.slice_filter_mm
    out = device.xp.empty_like(integrals.values)
    for axis in set(axes.tolist()):
        chosen = np.flatnonzero(axes == axis)
        sweep = np.ptp(slopes[:, axis]) * len(chosen) / max(len(chosen) - 1, 1)
        length = next_fast_len(views.shape[axis] + int(40 / views.pixel_mm), real=True)
        on_detector = np.fft.rfftfreq(length, views.pixel_mm)
        in_object = on_detector * views.source[chosen, :1] / (views.source[chosen, :1] - middle[0])
        response = np.hypot(sweep * in_object, 1 / box.size_mm[0]) * _hann(
            in_object * slopes[chosen, axis, None] * slice_mm
        )
        if spec.apodisation is not None:
            response *= _hann(on_detector * 2 * detector_pixel_mm / spec.apodisation)
        images, target = (array.swapaxes(1, 1 + axis) for array in (integrals.values, out))
        for run in _runs(chosen, _GPU_PIXELS // images[0].size if isinstance(device, CudaDevice) else 1):
            view_range = slice(chosen[run.start], chosen[run.stop - 1] + 1)
            target[view_range] = _filter_columns(images[view_range], response[run], length, device)
    return out


def _runs(numbers: np.ndarray, longest: int) -> Iterator[slice]:
    """Yield slices of consecutive numbers.

    A GPU filters a whole run at once, while a single view suits a CPU's cache.
    """
    first = 0
    for end in range(1, len(numbers) + 1):
        if end == len(numbers) or end - first >= longest or numbers[end] != numbers[end - 1] + 1:
            yield slice(first, end)
            first = end


def filter_axes(views: ProjectionGeometry) -> np.ndarray:
    """Return a (views,) array of 0 where the source travels along y and 1 where along x. Oblique travel is refused."""
    directions = np.abs(travel_directions(views.source))
    oblique = directions.min(axis=1) > np.sin(np.radians(_OFF_AXIS_DEG))
    if oblique.any():
        raise InputError(
            f"FBP needs a source that travels along the chest wall or straight away from it, but at view "
            f"{oblique.argmax() + 1} it travels obliquely. Use the method 'iterative' or 'backprojection'."
        )
    return directions.argmax(axis=1)


def _filter_columns(images: Array, responses: np.ndarray, length: int, device: Device) -> Array:
    """Filter along the columns. The padding blends the last row into the first, so a truncated edge makes no step."""
    count, rows, columns = images.shape
    padded = device.xp.empty((count, length, columns), np.float32)
    padded[:, :rows] = images
    blend = np.clip(np.linspace(-0.5, 1.5, length - rows), 0, 1)
    blend = device.put((1 - np.cos(np.pi * blend)) / 2, np.float32)[:, None]
    padded[:, rows:] = images[:, -1:] + blend * (images[:, :1] - images[:, -1:])
    spectrum = device.fft.rfft(padded, axis=1)
    spectrum *= device.put(responses, np.float32)[..., None]
    return device.fft.irfft(spectrum, length, axis=1, overwrite_x=True)[:, :rows]


def _hann(fraction: np.ndarray) -> np.ndarray:
    """Return a Hann window, which falls from 1 at 0 to 0 at ±1."""
    return (1 + np.cos(np.pi * np.minimum(np.abs(fraction), 1))) / 2
