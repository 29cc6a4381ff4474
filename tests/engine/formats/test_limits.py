import contextlib
import gzip
import io
import struct
import tracemalloc
import zipfile
import zlib

import h5py
import imagecodecs
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from pydicom import uid

from deepvct import engine
from deepvct.engine.errors import InputError
from dicoms import write_dicom
from trials import tiny

GIGABYTES = 2


def bomb(first=b"", start=b"\x78\x9c"):
    """Deflated zeros, as one block of 16 MB over and over."""
    packer = zlib.compressobj(9, wbits=-15)
    first = packer.compress(first) + packer.flush(zlib.Z_FULL_FLUSH)
    return start + first + (packer.compress(bytes(2**24)) + packer.flush(zlib.Z_FULL_FLUSH)) * 64 * GIGABYTES


def meta(size, data, name="LOCAL"):
    header = f"NDims = 3\nDimSize = {size}\nElementType = MET_FLOAT\nCompressedData = True\nElementDataFile = {name}\n"
    return header.encode() + data


def nrrd(size, data):
    return f"NRRD0004\ntype: float\ndimension: 3\nsizes: {size}\nendian: little\nencoding: gzip\n\n".encode() + data


def nifti(path, side=4):
    sitk.WriteImage(sitk.Image([4, 4, 4], sitk.sitkFloat32), path.with_name("plain.nii"))
    data = path.with_name("plain.nii").read_bytes()
    return data[:42] + struct.pack("<3h", side, side, side) + data[48:]


def npz(shape, megabytes):
    with zipfile.ZipFile(held := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file, file.open("a.npy", "w") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
        stream.write(bytes(megabytes * 10**6))
    return held.getvalue()


def png(side):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    parts = (b"IHDR" + struct.pack(">2I5B", side, side, 16, 0, 0, 0, 0), b"IDAT" + zlib.compress(b"0"), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def workbook(megabytes):
    with zipfile.ZipFile(held := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("xl/worksheets/sheet1.xml", bytes(megabytes * 10**6))
    return held.getvalue()


def hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("volume", (1500,) * 3, "f4", chunks=True)


def dicom(path):
    import pydicom

    file = pydicom.dcmread(write_dicom(path, np.zeros((4, 4), np.uint16)))
    file.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    file.save_as(path)
    data = path.read_bytes()
    return data[: 144 + struct.unpack("<I", data[140:144])[0]] + bomb(start=b"")


def detached(path):
    path.with_name("a.zraw").write_bytes(bomb())
    return meta("4 4 4", b"", "a.zraw")


GZIP = gzip.compress(b"")[:10]
FILES = {
    "huge.mha": lambda path: meta("90000 90000 90000", b""),
    "claims.mha": lambda path: meta("1500 1500 1500", zlib.compress(b"0")),
    "expands.mha": lambda path: meta("4 4 4", bomb()),
    "expands.mhd": detached,
    "claims.nrrd": lambda path: nrrd("1500 1500 1500", gzip.compress(b"0")),
    "expands.nrrd": lambda path: nrrd("4 4 4", bomb(start=GZIP)),
    "claims.nii.gz": lambda path: gzip.compress(nifti(path, 1500)),
    "expands.nii.gz": lambda path: bomb(nifti(path), GZIP),
    "huge.npz": lambda path: npz((90_000,) * 3, 0),
    "claims.npz": lambda path: npz((1500,) * 3, 0),
    "expands.npz": lambda path: npz((4, 4), 20),
    "claims.png": lambda path: png(16_000),
    "claims.h5": hdf5,
    "expands.dcm": dicom,
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_lies_about_its_size_is_refused_in_little_memory(name, tmp_path):
    if data := FILES[name](path := tmp_path / name):
        path.write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="expands past" if "expands" in name else "past the limit"):
            engine.read_image(path)
        assert tracemalloc.get_traced_memory()[1] < 6e8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compression", ["zlib", "lzma", "zstd"])
def test_a_tiff_strip_that_expands_past_its_size_takes_little_memory(tmp_path, compression):
    strip = bomb() if compression == "zlib" else getattr(imagecodecs, f"{compression}_encode")(bytes(10**8), level=1)
    options = {"shape": (16, 16), "dtype": "u1", "compression": compression, "rowsperstrip": 16}
    tifffile.imwrite(tmp_path / "a.tif", iter([strip]), **options)
    tracemalloc.start()
    try:
        with contextlib.suppress(InputError):
            engine.read_image(tmp_path / "a.tif")
        assert tracemalloc.get_traced_memory()[1] < 3e7
    finally:
        tracemalloc.stop()


def test_a_workbook_that_expands_past_the_limit_is_refused(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(workbook(201))
    with pytest.raises(InputError, match="expands past"):
        engine.roc(tmp_path / "a.xlsx", "y", "s")


@pytest.mark.parametrize("ending", [".mha", ".mhd", ".nrrd", ".nhdr", ".nii.gz", ".tif"])
def test_an_honest_compressed_file_is_read(ending, tmp_path):
    data = np.zeros((30, 300, 300), np.int16)
    data[3, 4, 5] = 7
    if ending == ".tif":
        tifffile.imwrite(tmp_path / "a.tif", data, compression="zlib")
    else:
        sitk.WriteImage(sitk.GetImageFromArray(data), tmp_path / f"a{ending}", useCompression=True)
    assert np.array_equal(engine.read_image(tmp_path / f"a{ending}").data, data)


def test_aliases_that_multiply_are_refused_unexpanded(tmp_path):
    lines = ["a0: &a0 [x]", *(f"a{k + 1}: &a{k + 1} [{', '.join([f'*a{k}'] * 10)}]" for k in range(12))]
    (tmp_path / "t.yaml").write_text("\n".join(lines))
    with pytest.raises(InputError, match="past the limit"):
        engine.load_trial(tmp_path / "t.yaml")


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({"cohort.train": 10**6}, "100,?000"),
        ({"factors": {"exposure.mas": list(range(1, 21)), "exposure.kvp": list(range(22, 42))}}, "256"),
        ({"models": {f"m{k}": {"kind": "threshold"} for k in range(65)}}, "64"),
    ],
)
def test_a_trial_past_a_limit_is_refused_with_that_limit(changes, limit):
    with pytest.raises(InputError, match=limit):
        tiny(changes)
