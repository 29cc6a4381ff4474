import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from deepvct import engine
from deepvct.engine.phantoms.label_tables import Label
from trials import deepvct

TABLE = {-3: Label(material="gland", name="tumour"), -1: Label(material="muscle"), 5: Label(material="adipose")}
TUMOUR_LPS = np.array([71.0, -31, 11])


def torso(path, orientation="LPS", sides=(-1, 1)):
    """Half ellipsoids on fat and muscle. The left is the larger, and holds a tumour. The voxels are of 2 mm."""
    z, y, x = np.mgrid[-90:91:2, -90:31:2, -150:151:2]
    labels = np.where(y > 10, -1, np.where(y > 0, 5, 0)).astype(np.int8) * (len(sides) > 1)
    for side in sides:
        labels[(y <= 0) & (((x - 80 * side) / 45) ** 2 + (z / 55) ** 2 + (y / (70 + 10 * side)) ** 2 < 1)] = 5
    labels[np.linalg.norm(np.stack([x, y, z], -1) - TUMOUR_LPS, axis=-1) < 6] = -3
    image = sitk.GetImageFromArray(labels)
    image.SetSpacing((2, 2, 2))
    image.SetOrigin((-150, -90, -90))
    sitk.WriteImage(sitk.DICOMOrient(image, orientation), path)
    return path


def tumour_of(imported):
    phantom = imported.phantom
    index = np.argwhere(phantom.labels == [tissue.name for tissue in phantom.tissues].index("tumour"))
    return index, imported.world.origin + (
        index * phantom.grid.spacing_mm + phantom.grid.origin_mm
    ) @ imported.world.axes.T


@pytest.mark.parametrize("orientation", ["LPS", "RAI", "LIP", "ASR"])
def test_one_breast_of_two_is_cut_out_by_the_header_whatever_its_axes(tmp_path, orientation):
    path = torso(tmp_path / "mri.mha", orientation)
    left, right = (engine.load_phantom(path, TABLE, breast=side) for side in ("left", "right"))
    for imported, height in ((left, 80), (right, 60)):
        assert imported.phantom.grid.size_mm == pytest.approx((110, 90, height + 10), abs=4)
        wanted_ml = np.pi * 45 * 55 * (2 * height / 3 + 10) / 1000
        assert np.count_nonzero(imported.phantom.labels) * 0.008 == pytest.approx(wanted_ml, rel=0.04)
        assert imported.world.axes[:, 2] == pytest.approx((0, -1, 0))
    assert tumour_of(left)[1].mean(axis=0) == pytest.approx(TUMOUR_LPS, abs=0.01)
    assert not len(tumour_of(right)[0])
    with pytest.raises(engine.InputError, match=r"both of a patient's breasts.*--breast"):
        engine.load_phantom(path, TABLE)
    assert engine.load_phantom(path, TABLE, breast="whole").phantom.grid.size_mm[2] == 302


def test_a_lone_breast_that_points_to_the_patients_front_is_turned_and_two_blocks_are_no_breasts(tmp_path):
    lone = engine.load_phantom(torso(tmp_path / "one.nii", sides=(1,)), TABLE)
    assert lone.phantom.grid.size_mm == pytest.approx((110, 90, 80), abs=2)
    assert tumour_of(lone)[1].mean(axis=0) == pytest.approx(TUMOUR_LPS, abs=0.01)
    blocks = np.zeros((50, 50, 200), np.int8)
    blocks[..., :50] = blocks[..., 150:] = 5
    sitk.WriteImage(sitk.GetImageFromArray(blocks), tmp_path / "blocks.nii")
    assert engine.load_phantom(tmp_path / "blocks.nii", TABLE).phantom.labels.shape == blocks.shape
    with pytest.raises(engine.InputError, match="No left breast"):
        engine.load_phantom(tmp_path / "blocks.nii", TABLE, breast="left")


@pytest.fixture
def mri_table(tmp_path):
    rows = [
        "label;material;gland;name",
        "-4;gland;;tumour",
        "-3;gland;;tumour",
        "-2;skin",
        "-1;muscle",
        "4;mixture;0,5",
    ]
    rows += [f"{k};gland" for k in (1, 2, 3)] + [f"{k};adipose" for k in (5, 6, 7)]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    return tmp_path / "labels.csv"


@pytest.mark.parametrize(("exam", "voxels"), [("01", 312), ("03", 430)])
def test_a_patients_right_breast_keeps_its_tumour(shared_data, mri_table, exam, voxels):
    imported = engine.load_phantom(shared_data / f"mri/exam_{exam}.mha", mri_table, breast="right")
    assert len(tumour_of(imported)[0]) > 0.95 * voxels


@pytest.mark.full
def test_a_patients_breast_scanned_on_ct_overlays_her_mri(shared_data, mri_table, tmp_path):
    mri, quick = (
        shared_data / "mri/exam_01.mha",
        ("system.path.views=90", "system.detector.binning=4", "physics.photons=20000"),
    )
    options = [part for each in quick for part in ("--set", each)]
    done = deepvct(
        "simulate",
        mri,
        "--labels",
        mri_table,
        "--breast",
        "Right",
        "--system",
        "breast-ct",
        "--out",
        tmp_path / "scan",
        *options,
    )
    assert done.returncode == 0, done.stderr
    scan = sitk.ReadImage(tmp_path / "scan/reconstruction.nii.gz")
    labels = sitk.GetArrayFromImage(
        sitk.Resample(sitk.ReadImage(mri), scan, sitk.Transform(), sitk.sitkNearestNeighbor)
    )
    values = sitk.GetArrayFromImage(scan)
    assert np.mean(labels[values > -500] != 0) > 0.98
    # At 50 keV NIST's tables give -111 HU for adipose tissue and -17 for breast tissue. Edges are blurred.
    fat, gland = (np.median(values[ndimage.binary_erosion(np.isin(labels, each))]) for each in ([5, 6, 7], [1, 2, 3]))
    assert (fat, gland) == pytest.approx((-111, -17), abs=30)
