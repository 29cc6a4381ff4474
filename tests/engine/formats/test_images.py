import json
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from deepvct import engine
from deepvct.engine.formats.volumes import OUR_WORLD, World, turned, write_volume
from deepvct.engine.volume import Grid, Volume
from dicoms import PLANTED, write_dicom, write_series
from trials import deepvct

VOXELS = np.arange(3 * 32 * 40, dtype=np.uint16).reshape(3, 32, 40)
TILTED = World(np.array([5.0, -7, 11]), np.array([[0, 0.6, 0.8], [0, -0.8, 0.6], [-1.0, 0, 0]]))


@pytest.mark.parametrize("ending", [".nii", ".nii.gz", ".mha", ".nrrd", ".tif"])
def test_a_written_volume_is_read_with_its_voxels_in_their_places(tmp_path, ending):
    grid = Grid(VOXELS.shape, (1.0025, 0.802, 0.14), (1, 2, 3))
    write_volume(path := tmp_path / f"volume{ending}", Volume(VOXELS, grid), TILTED)
    image = engine.read_image(path)
    assert np.array_equal(image.data, VOXELS)
    assert image.spacing_mm == pytest.approx(grid.spacing_mm, rel=1e-6)
    assert image.world.origin == pytest.approx(TILTED.origin + TILTED.axes @ (1, 2, 3), abs=1e-5)
    assert image.world.axes == pytest.approx(TILTED.axes, abs=1e-6)


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_turning_a_volume_moves_no_voxel(order, signs):
    volume = Volume(VOXELS, Grid(VOXELS.shape, (2, 0.5, 0.3), (1, 2, 3)))
    made, world = turned(volume, TILTED, OUR_WORLD.axes[:, order] * signs)
    place = np.argwhere(made.data == VOXELS[1, 5, 7])[0] * made.grid.spacing_mm
    assert world.origin + world.axes @ place == pytest.approx(TILTED.origin + TILTED.axes @ (3, 4.5, 5.1))


def test_spacing_that_a_file_does_not_state_is_asked_for_and_never_guessed(tmp_path):
    np.save(tmp_path / "a.npy", VOXELS)
    tifffile.imwrite(tmp_path / "a.tif", VOXELS, photometric="minisblack", resolution=(72, 72), resolutionunit="INCH")
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS[0]), tmp_path / "a.png")
    VOXELS.tofile(tmp_path / "a.raw")
    (tmp_path / "a.mhd").write_text("NDims = 3\nDimSize = 40 32 3\nElementType = MET_USHORT\nElementDataFile = a.raw\n")
    header = b"NRRD0004\ntype: ushort\ndimension: 3\nsizes: 40 32 3\nencoding: raw\nendian: little\n\n"
    (tmp_path / "a.nrrd").write_bytes(header + VOXELS.tobytes())
    for name in ("a.npy", "a.tif", "a.png", "a.mhd", "a.nrrd"):
        image = engine.read_image(tmp_path / name)
        assert np.array_equal(image.planes, VOXELS[: len(image.planes)]), name
        assert engine.describe(tmp_path / name)["spacing_mm"] is None, name
        with pytest.raises(engine.InputError, match="--spacing-mm"):
            image.volume()
    found = json.loads(deepvct("info", tmp_path / "a.npy", "--spacing-mm", "2,0.5,0.25", "--json").stdout)
    assert (found["shape"], found["spacing_mm"]) == ([3, 32, 40], [2, 0.5, 0.25])


def test_tiffs_of_imagej_and_ome_give_their_spacing_and_white_is_zero_is_inverted(tmp_path):
    notes = {"axes": "ZYX", "unit": "um", "spacing": 500}
    tifffile.imwrite(tmp_path / "j.tif", VOXELS, imagej=True, resolution=(1 / 100, 1 / 200), metadata=notes)
    sizes = {"axes": "ZYX", "PhysicalSizeZ": 500, "PhysicalSizeY": 200, "PhysicalSizeX": 100}
    tifffile.imwrite(tmp_path / "o.ome.tif", VOXELS, photometric="minisblack", metadata=sizes)
    for name in ("j.tif", "o.ome.tif"):
        assert engine.read_image(tmp_path / name).spacing_mm == pytest.approx((0.5, 0.2, 0.1))
    tifffile.imwrite(tmp_path / "white.tif", 65535 - VOXELS[0], photometric="miniswhite")
    assert np.array_equal(engine.read_image(tmp_path / "white.tif").data, VOXELS[0])


def test_a_folder_of_views_is_taken_in_numeric_order_without_hidden_files(tmp_path):
    for number in range(1, 16):
        tifffile.imwrite(tmp_path / f"{number}.TIF", np.full((4, 5), number, np.uint16))
    for name in (".DS_Store", "._1.TIF", "notes.txt"):
        (tmp_path / name).write_bytes(b"junk")
    image = engine.read_image(tmp_path)
    assert image.data[:, 0, 0].tolist() == list(range(1, 16))
    assert image.remarks == ("Skipped notes.txt, which is not an image.",)
    tifffile.imwrite(tmp_path / "flat.tif", np.ones((4, 5), np.uint16))
    with pytest.raises(engine.InputError, match=r"flat\.tif"):
        engine.read_image(tmp_path)


@pytest.mark.parametrize("ending", [".nii", ".nii.gz", ".mha", ".nrrd", ".tif", ".npy", ".dcm"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_a_file_that_was_cut_short_is_refused_by_name(tmp_path, ending, kept):
    path = tmp_path / f"cut{ending}"
    write_dicom(path, VOXELS) if ending == ".dcm" else write_volume(
        path, Volume(VOXELS, Grid(VOXELS.shape, (1, 1, 1), (0, 0, 0)))
    )
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(engine.InputError, match="cut"):
        engine.read_image(path)


def test_pickles_and_colours_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}, {}]], object))
    tifffile.imwrite(tmp_path / "colour.tif", VOXELS.transpose(1, 2, 0), photometric="rgb")
    for name in ("objects.npy", "colour.tif"):
        with pytest.raises(engine.InputError, match=name):
            engine.read_image(tmp_path / name)


def test_a_ct_series_is_sorted_by_position_rescaled_and_placed_as_itk_places_it(tmp_path):
    folder = write_series(tmp_path / "ct", VOXELS, RescaleSlope=2, RescaleIntercept=-1024)
    image, other = engine.read_image(folder), sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    assert np.array_equal(image.data, 2.0 * VOXELS - 1024)
    assert np.array_equal(image.data, sitk.GetArrayFromImage(other))
    assert (image.spacing_mm[::-1], tuple(image.world.origin)) == (other.GetSpacing(), other.GetOrigin())
    assert not any(word in json.dumps(engine.describe(folder)) for word in PLANTED)


def test_a_series_with_a_gap_or_a_second_series_is_refused(tmp_path):
    with pytest.raises(engine.InputError, match="2 to 4 mm apart"):
        engine.read_image(write_series(tmp_path / "gap", np.concatenate([VOXELS, VOXELS]), skip=2))
    write_dicom(write_series(tmp_path / "two", VOXELS) / "other", VOXELS[0], SeriesInstanceUID="1.2.4")
    with pytest.raises(engine.InputError, match="2 series"):
        engine.read_image(tmp_path / "two")


@pytest.mark.parametrize("syntax", [None, uid.RLELossless, uid.JPEG2000Lossless, uid.JPEGLSLossless])
def test_monochrome1_frames_with_only_imager_pixel_spacing_in_each_compression(tmp_path, syntax):
    path = write_dicom(tmp_path / "a.dcm", VOXELS, "MONOCHROME1", syntax=syntax, ImagerPixelSpacing=[0.07, 0.1])
    image = engine.read_image(path)
    assert np.array_equal(image.data, 4095 - VOXELS)
    assert image.spacing_mm == (None, 0.07, 0.1)
    assert engine.read_image(path, 1).spacing_mm == (1, 0.07, 0.1)


def test_twelve_bit_jpeg_is_decoded_as_itk_decodes_it():
    path = Path(pydicom.__file__).parent / "data" / "test_files" / "JPGExtended.dcm"
    assert pydicom.dcmread(path).BitsStored == 12
    data = engine.read_image(path).data
    assert np.array_equal(data, sitk.GetArrayFromImage(sitk.ReadImage(path))[0])
    assert data.max() > 255


def test_real_dicom_files_are_read_rightly_or_refused_with_their_cause(shared_data, tmp_path):
    folder = shared_data / "dicom"
    film, planes = (engine.describe(folder / f"{name}.dcm") for name in ("film_mammogram", "hologic_dbt_multiframe"))
    assert (film["shape"], film["spacing_mm"], round(film["mean"], 2)) == ([4664, 3064], None, 1610.84)
    assert (planes["shape"], planes["spacing_mm"]) == ([4, 128, 128], None)
    assert "45 frames but holds 4" in planes["remarks"][0]
    for name, sign in (("ge_for_processing", -1), ("ge_for_presentation", 1)):
        image, stored = engine.read_image(folder / f"{name}.dcm"), pydicom.dcmread(folder / f"{name}.dcm")
        assert np.array_equal(
            image.data, stored.pixel_array if sign > 0 else 2**stored.BitsStored - 1 - stored.pixel_array
        )
        assert image.spacing_mm == pytest.approx((0.0941, 0.0941), abs=1e-4)
    for name, cause in (("ge_dose_report", "not an image.*Dose SR"), ("hologic_projection_no_pixels", "no pixel data")):
        with pytest.raises(engine.InputError, match=cause):
            engine.read_image(folder / f"{name}.dcm")
    shutil.copy(folder / "ge_dose_report.dcm", write_series(tmp_path, VOXELS))
    assert "Skipped ge_dose_report.dcm" in engine.read_image(tmp_path).remarks[0]


def test_a_folder_of_planes_that_lacks_one_is_refused(tmp_path):
    for number in (0, 1, 2, 4, 5):
        np.save(tmp_path / f"plane{number}.npy", np.ones((4, 4)))
    with pytest.raises(engine.InputError, match=r"missing between plane2.npy and plane4.npy"):
        engine.read_image(tmp_path)
