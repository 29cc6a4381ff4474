"""Readers for NumPy and HDF5 files, which do not store a voxel size."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import InputError
from deepvct.engine.formats import inflation
from deepvct.engine.formats.channels import check_shape, class_axis, from_channels
from deepvct.engine.formats.volumes import Image


def read_numpy(path: Path) -> Image:
    """Read a .npy file, or an .npz archive of one array, as an `Image` with unknown spacing."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(array, np.ndarray):
            with array:
                if len(array.files) != 1:
                    raise InputError(f"{path} holds {len(array.files)} arrays. Save the one that is meant, alone.")
                _check_packed(path, array.zip)
                array = array[array.files[0]]
    except InputError:
        raise
    except Exception as error:  # NumPy raises many kinds of error on a damaged file.
        raise InputError(f"{path} is no whole NumPy array of numbers ({error!s:.80}). Save it again.") from None
    check_shape(path, array.shape)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {array.dtype}, and not real numbers. Save it as integers or floats.")
    return _as_image(path, np.array(array, array.dtype.newbyteorder("="), order="C"), "NumPy")


def _as_image(path: Path, data: np.ndarray, format: str) -> Image:
    data = data.reshape(data.shape[-4:])
    image = Image(data, (None,) * min(data.ndim, 3), None, format)
    return from_channels(path, image, class_axis(data, 0)) if data.ndim == 4 else image


def _check_packed(path: Path, archive: Any) -> None:
    """Check the size of an .npz archive's array from its header, before it is decompressed."""
    with archive.open(member := archive.infolist()[0]) as stream:
        is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
        shape, _, dtype = (
            np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        )(stream)
    check_shape(path, shape)
    inflation.check_claim(path, stated_bytes := math.prod(shape) * dtype.itemsize, path.stat().st_size)
    if member.file_size > stated_bytes + 2**20:
        raise InputError(f"{path} expands past the {stated_bytes:,} bytes that it may hold. Save it again.")


def read_hdf5(path: Path) -> Image:
    """Read the dataset ``volume``, or else the only image, as an `Image`. Links to other files are not followed."""
    import h5py

    try:
        with h5py.File(path) as file:
            hard_links = [name for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)]
            names = [name for name in hard_links if getattr(file[name], "ndim", 0) > 1]
            if "volume" not in names and len(names) != 1:
                raise InputError(
                    f"{path} has no data set 'volume', and not one image alone. Name the one that is meant so."
                )
            dataset = file["volume" if "volume" in names else names[0]]
            check_shape(path, dataset.shape)
            if dataset.dtype.kind not in "biuf" or dataset.external or dataset.is_virtual:
                raise InputError(f"{path} does not itself hold real numbers. Save it as integers or floats.")
            inflation.check_claim(path, dataset.nbytes, path.stat().st_size)
            return _as_image(path, dataset[...].astype(dataset.dtype.newbyteorder("=")), "HDF5")
    except OSError as error:
        raise InputError(f"{path} is no whole HDF5 file ({error!s:.80}). Save it again.") from None
