"""Images as other programs save them. Each file is written by its own library, never by DeepVCT."""

import gzip

import imagecodecs
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset
from scipy.spatial.transform import Rotation

from deepvct import engine
from dicoms import write_dicom, write_series

PLANE = (np.arange(48 * 64).reshape(48, 64) % 251).astype(np.uint8)
VOXELS = np.arange(5 * 6 * 7, dtype=np.uint16).reshape(5, 6, 7)


def by_nibabel(path, data, steps, origin, unit):
    name, mm = [("mm", 1), ("micron", 1e-3), ("meter", 1e3)][unit]
    affine = np.diag([-1, -1, 1, 1]) @ nibabel.affines.from_matvec(steps / mm, origin / mm)
    image = (nibabel.Nifti2Image if len(data) == 3 else nibabel.Nifti1Image)(data.T, affine, dtype=data.dtype)
    image.header.set_xyzt_units(name)
    nibabel.save(image, path := path.with_suffix(".nii.gz" if unit else ".nii"))
    return path


def by_pynrrd(path, data, steps, origin, unit):
    name, mm = [("mm", 1), ("microns", 1e-3), ("cm", 10)][unit]
    space, signs = (
        ("right-anterior-superior", np.array([-1, -1, 1])) if len(data) % 2 else ("left-posterior-superior", 1)
    )
    header = {"space": space, "space directions": steps.T * signs / mm, "space origin": origin * signs / mm}
    nrrd.write(
        str(path := path.with_suffix(".nhdr" if unit == 1 else ".nrrd")),
        data,
        header | {"space units": [name] * 3},
        index_order="C",
    )
    return path


def by_itk(path, data, steps, origin, unit):
    image, spacing = sitk.GetImageFromArray(data), np.linalg.norm(steps, axis=0)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection((steps / spacing).ravel())
    sitk.WriteImage(image, path := path.with_suffix([".mha", ".mhd", ".nii"][unit]), useCompression=bool(len(data) % 2))
    return path


@settings(deadline=None, derandomize=True, max_examples=120)
@given(
    st.sampled_from([by_nibabel, by_pynrrd, by_itk]),
    st.sampled_from(["u1", "i1", "u2", "i2", "i4", "f4", "f8"]),
    st.integers(0, 2),
    st.integers(0, 2**32),
)
def test_a_volume_is_read_back_with_each_voxel_in_its_place(tmp_path_factory, write, kind, unit, seed):
    rng = np.random.default_rng(seed)
    data = rng.uniform(0 if kind[0] == "u" else -100, 100, rng.integers(2, 7, 3)).astype(kind)
    steps = Rotation.random(rng=rng).as_matrix() * rng.uniform(0.05, 3, 3) * rng.choice([-1, 1], 3)
    origin = rng.uniform(-200, 200, 3)
    image = engine.read_image(write(tmp_path_factory.mktemp("volume") / "a", data, steps, origin, unit))
    assert (image.data.dtype, image.data.tolist()) == (data.dtype, data.tolist())
    assert image.world.origin == pytest.approx(origin, abs=1e-3)
    assert (image.world.axes * image.spacing_mm)[:, ::-1] == pytest.approx(steps, abs=1e-4)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(
    st.sampled_from([None, "lzw", "zlib", "packbits", "zstd", "lzma"]),
    st.sampled_from(["u1", "u2", "i2", "f4"]),
    st.sampled_from([("mm", 1), ("um", 1e-3), ("microns", 1e-3), ("cm", 10)]),
    st.sampled_from(["imagej", "ome", "array"]),
    st.sampled_from("<>"),
    st.integers(2, 6),
)
def test_a_tiff_stack_is_read_back_in_any_codec_and_unit(tmp_path_factory, codec, kind, unit, style, order, planes):
    data, (name, mm) = np.resize(VOXELS, (planes, 6, 7)).astype(kind), unit
    sizes = {f"PhysicalSize{a}": size / mm for a, size in zip("ZYX", (2, 0.5, 0.25), strict=True)}
    sizes |= {f"{key}Unit": {"mm": "mm", "cm": "cm"}.get(name, "µm") for key in sizes}
    options = {
        "imagej": {"imagej": True, "resolution": (4 * mm, 2 * mm), "metadata": {"unit": name, "spacing": 2 / mm}},
        "ome": {"ome": True, "photometric": "minisblack", "metadata": {"axes": "ZYX", **sizes}},
        "array": {"photometric": "rgb", "planarconfig": "separate"} if planes in (3, 4) else {},
    }[style]
    tifffile.imwrite(
        path := tmp_path_factory.mktemp("tiff") / "a.tif", data, compression=codec, byteorder=order, **options
    )
    image = engine.read_image(path)
    assert np.array_equal(image.data, data)
    assert image.spacing_mm == ((None,) * 3 if style == "array" else pytest.approx((2, 0.5, 0.25)))


def imagej_file(path, data, lines, **options):
    """As ImageJ itself writes, which names no software."""
    text = "\n".join(["ImageJ=1.54f", *[f"images={len(data)}\nslices={len(data)}"] * (data.ndim == 3), *lines, ""])
    options = {"photometric": "minisblack", "resolutionunit": 1} | options
    tifffile.imwrite(path, data, description=text, metadata=None, software=False, **options)
    return engine.read_image(path)


def test_imagejs_calibration_units_and_inverting_table(tmp_path):
    path, signed = tmp_path / "a.tif", VOXELS.astype(np.int16) - 100
    image = imagej_file(path, VOXELS + 32668, ["unit=mm", "cf=0", "c0=-32768.0", "c1=1.0"], resolution=(10, 10))
    assert (image.data.tolist(), image.spacing_mm) == (signed.tolist(), pytest.approx((1, 0.1, 0.1)))
    image = imagej_file(
        path,
        VOXELS,
        ["unit=\\u00B5m", "zunit=mm", "spacing=2", "cf=1", "c0=1", "c1=0", "c2=0.5"],
        resolution=(0.01, 0.01),
    )
    assert (image.data, image.spacing_mm) == (pytest.approx(1 + VOXELS**2.0 / 2), pytest.approx((2, 0.1, 0.1)))
    assert np.array_equal(imagej_file(path, VOXELS[0], [], photometric="miniswhite").data, VOXELS[0])
    with pytest.raises(engine.InputError, match="32-bit"):
        imagej_file(path, VOXELS, ["cf=7", "c0=1"])


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.gif", "a.pgm", "a.jp2", "a.tif", "A.PNG"])
@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_a_grey_picture_is_read_however_pillow_stores_it(tmp_path, name, mode):
    picture = (
        Image.fromarray(PLANE).convert("RGB").quantize(256) if mode == "P" else Image.fromarray(PLANE).convert(mode)
    )
    picture = picture.convert("L") if mode == "P" and name[-3:] in ("pgm", "jp2") else picture
    picture.save(tmp_path / name, **({"compression": "tiff_lzw"} if name == "a.tif" else {}))
    assert np.array_equal(engine.read_image(tmp_path / name).data, np.array(picture.convert("L")))


def test_sixteen_bits_and_odd_ranges_keep_their_values(tmp_path):
    deep = PLANE.astype(np.uint16) * 16
    (tmp_path / "a.pgm").write_bytes(b"P5\n# From a scanner\n64 48\n4095\n" + deep.astype(">u2").tobytes())
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([deep] * 3)))
    Image.fromarray(deep).save(tmp_path / "b.png")
    for name in ("a.pgm", "a.png", "b.png"):
        assert np.array_equal(engine.read_image(tmp_path / name).data, deep), name


def test_nifti_keeps_nan_scales_its_values_and_takes_a_slight_shear(tmp_path):
    def saved(data, shear=0.0, units="mm"):
        image = nibabel.Nifti1Image(
            data.T, np.array([[0.5, shear, 0, 3], [0, 0.5, 0, 4], [0, 0, 2, 5], [0, 0, 0, 1]]), dtype=kind
        )
        image.header.set_xyzt_units(units)
        nibabel.save(image, tmp_path / "a.nii")
        return engine.read_image(tmp_path / "a.nii")

    kind = np.int16
    assert saved(VOXELS / 7).data == pytest.approx(VOXELS / 7, abs=1e-3)
    kind = np.float32
    assert np.isnan(saved(np.where(VOXELS == 3, np.nan, VOXELS)).data[0, 0, 3])
    assert saved(VOXELS, 0.002).spacing_mm == pytest.approx((2, 0.5, 0.5), abs=1e-4)
    assert saved(VOXELS[None]).data.shape == VOXELS.shape
    assert "cannot be meant" in saved(VOXELS, units="meter").remarks[0]
    with pytest.raises(engine.InputError, match=r"sheared by 11°.*Resample"):
        saved(VOXELS, 0.1)
    with pytest.raises(engine.InputError, match="time points"):
        saved(np.stack([VOXELS] * 2))


def test_victres_header_that_names_a_gzip_file_and_calls_it_plain(tmp_path):
    (tmp_path / "p.raw.gz").write_bytes(gzip.compress(VOXELS.astype(">u2").tobytes()))
    header = "NDims = 3\nCompressedData = False\nBinaryDataByteOrderMSB = True\nElementSpacing = 0.1 0.2 0.3\n"
    (tmp_path / "p.mhd").write_text(f"{header}DimSize = 7 6 5\nElementType = MET_USHORT\nElementDataFile = p.raw.gz\n")
    image = engine.read_image(tmp_path / "p.mhd")
    assert (image.data.tolist(), image.spacing_mm) == (VOXELS.tolist(), (0.3, 0.2, 0.1))


@pytest.mark.parametrize(
    "names",
    [
        [f"z_{k / 4}" for k in range(8)],
        [f"z_{k}" for k in range(-20, -12)],
        [f"z{k / 2}mm" for k in range(-3, 4)],
        [f"slice-{k}" for k in range(7, 13)],
        [f"scan1.{k}" for k in range(7, 13)],
        [f"z={k / 4:.2f}".replace(".", ",") for k in range(-3, 6)],
        [f"2024-03-01_{k}_at_{-k * 0.5}" for k in range(1, 12)],
    ],
)
def test_planes_are_ordered_by_negative_and_decimal_numbers(tmp_path, names):
    for k, name in enumerate(names):
        np.save(tmp_path / f"{name}.npy", np.full((2, 2), k))
    image = engine.read_image(tmp_path)
    assert (image.data[:, 0, 0].tolist(), image.remarks) == (list(range(len(names))), ())


def test_the_planes_of_two_volumes_are_not_stacked(tmp_path):
    for name in (f"p{patient}_s{plane}" for patient in (1, 2) for plane in range(4)):
        np.save(tmp_path / f"{name}.npy", PLANE)
    with pytest.raises(engine.InputError, match="several volumes"):
        engine.read_image(tmp_path)


@pytest.mark.parametrize("kind", ["deflated", "bare", "bare implicit", "big endian"])
def test_deflated_and_headerless_dicom_is_read_without_an_ending(tmp_path, kind):
    file = pydicom.dcmread(write_dicom(path := tmp_path / "IM0001", PLANE, bits=8))
    if kind == "deflated":
        file.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    elif kind == "big endian":
        file.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    else:
        file.preamble = None
        del file.file_meta
    pydicom.dcmwrite(
        path,
        file,
        implicit_vr=kind == "bare implicit",
        little_endian=kind != "big endian",
        force_encoding=kind != "deflated",
    )
    assert np.array_equal(engine.read_image(path).data, PLANE)


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGBaseline8Bit])
def test_jpeg_in_dicom_is_decoded(tmp_path, syntax):
    is_lossless = syntax == uid.JPEGLosslessSV1
    pixels = PLANE.astype(np.uint16) * 16 if is_lossless else np.tile(np.arange(64, dtype=np.uint8), (48, 1))
    file = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", pixels, bits=12 if is_lossless else 8))
    stream = imagecodecs.jpeg8_encode(
        pixels, **({"lossless": True, "bitspersample": 12} if is_lossless else {"level": 100})
    )
    file.PixelData, file.file_meta.TransferSyntaxUID = pydicom.encaps.encapsulate([stream]), syntax
    file.save_as(tmp_path / "a.dcm")
    assert engine.read_image(tmp_path / "a.dcm").data == pytest.approx(pixels, abs=0 if is_lossless else 1)


def test_a_modality_table_is_applied_before_any_inversion(tmp_path):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [200, 10, 16])
    table.add_new("LUTData", "US", (np.arange(200) ** 2).tolist())
    wanted = np.clip(PLANE.astype(int) - 10, 0, 199) ** 2
    for photometric, values in (("MONOCHROME2", wanted), ("MONOCHROME1", 65535 - wanted)):
        path = write_dicom(tmp_path / "a.dcm", PLANE.astype(np.uint16), photometric, ModalityLUTSequence=[table])
        assert np.array_equal(engine.read_image(path).data, values)


@pytest.mark.parametrize(
    ("header", "pixel_mm"),
    [
        ({"EstimatedRadiographicMagnificationFactor": 1.8}, 0.07 / 1.8),
        ({"EstimatedRadiographicMagnificationFactor": 1.5, "PixelSpacing": [0.07, 0.07]}, 0.07 / 1.5),
        ({"EstimatedRadiographicMagnificationFactor": 1.8, "PixelSpacing": [0.04, 0.04]}, 0.04),
        ({"DistanceSourceToDetector": 700, "DistanceSourceToPatient": 350}, 0.035),
        ({"DistanceSourceToDetector": 700, "DistanceSourceToPatient": 657}, 0.07),
    ],
)
def test_a_magnified_views_spacing_is_that_in_the_breast(tmp_path, header, pixel_mm):
    found = engine.describe(write_dicom(tmp_path / "a.dcm", PLANE, bits=8, ImagerPixelSpacing=[0.07, 0.07], **header))
    assert (found["spacing_mm"], found.get("detector_pixel_mm", 0.07)) == (pytest.approx([pixel_mm] * 2), 0.07)


@pytest.mark.parametrize(
    "header", [{"ExposureInuAs": 81500, "Exposure": 82}, {"XRayTubeCurrent": 100, "ExposureTime": 815}]
)
def test_the_tubes_load_is_read(tmp_path, header):
    assert engine.describe(write_dicom(tmp_path / "a.dcm", PLANE, bits=8, **header))["mas"] == 81.5


def test_planes_of_differing_spacing_or_direction_are_refused_with_a_remedy(tmp_path):
    folder = write_series(tmp_path, np.stack([PLANE] * 3), bits=8)
    (file := pydicom.dcmread(folder / "IM2")).PixelSpacing = [0.55, 0.25]
    file.save_as(folder / "IM2")
    with pytest.raises(engine.InputError, match=r"0\.5 to 0\.55 mm.*--spacing-mm"):
        engine.read_image(folder)
    assert engine.read_image(folder, [2, 0.5, 0.25]).data.shape == (3, 48, 64)
    file.ImageOrientationPatient = [1, 0, 0, 0, 0, 1]
    file.save_as(folder / "IM2")
    with pytest.raises(engine.InputError, match="not parallel"):
        engine.read_image(folder)


def test_hologics_secondary_capture_is_refused_but_its_mammograms_are_read(tmp_path):
    file = pydicom.dcmread(write_dicom(path := tmp_path / "a.dcm", PLANE, bits=8))
    file.private_block(0x7E01, "HOLOGIC, Inc.", create=True).add_new(0x12, "OB", bytes(64))
    file.save_as(path)
    assert engine.read_image(path).data.shape == PLANE.shape
    file.SOPClassUID = uid.SecondaryCaptureImageStorage
    file.save_as(path)
    with pytest.raises(engine.InputError, match="Hologic's Secondary Capture"):
        engine.read_image(path)


def test_every_public_image_that_has_pixels_opens(shared_data):
    without = ("ge_dose_report", "hologic_projection_no_pixels", "dense_pc")
    endings = (".png", ".jpg", ".dcm", ".mha", ".mhd", ".h5", ".nii.gz")
    paths = [
        path for path in shared_data.rglob("*") if path.name.endswith(endings) and not path.name.startswith(without)
    ]
    assert len(paths) > 150
    assert all(engine.read_image(path).data.size for path in paths)


@pytest.mark.parametrize("ending", [".mhd", ".nhdr", ".MHD"])
@pytest.mark.parametrize("newline", ["\r\n", "\r", "  \n \n"])
def test_a_detached_header_is_read_however_an_editor_saved_it(tmp_path, ending, newline):
    (image := sitk.GetImageFromArray(VOXELS)).SetSpacing((0.1, 0.2, 0.3))
    sitk.WriteImage(image, path := tmp_path / f"a{ending.lower()}")
    path.with_name(f"b{ending}").write_text(
        newline.join(path.read_text().strip().splitlines()), "utf-8-sig", newline=""
    )
    read = engine.read_image(tmp_path / f"b{ending}")
    assert (read.data.tolist(), read.spacing_mm) == (VOXELS.tolist(), pytest.approx((0.3, 0.2, 0.1)))
