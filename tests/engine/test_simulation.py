import csv
import gzip
import json

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from deepvct import engine
from deepvct.engine.errors import InputError
from deepvct.engine.phantoms.label_tables import VICTRE, load_labels, save_labels
from trials import deepvct

SPACING, ORIGIN = (0.2, 0.25, 0.5), (-31.0, 12.5, 140.0)
BEADS = [(20, 50, 40), (45, 150, 130), (72, 110, 85)]
"""(z, y, x) voxels."""


def block():
    """A wedge of fat that narrows toward +x, with beads, between paddles and in air."""
    z, y, x = np.ogrid[:92, :210, :200]
    labels = ((z >= 8) & (z < 86) & (x >= 15) & (x < 185) & (abs(y - 105) < 95 - x * (x > 150) * 0.4)).astype(np.uint8)
    labels[[5, 6, 7, 86, 87]] = 50
    for bead in BEADS:
        labels[
            sum(((at - centre) * step) ** 2 for at, centre, step in zip((z, y, x), bead, SPACING[::-1], strict=True))
            < 0.6
        ] = 250
    return labels


def image_of(labels):
    image = sitk.GetImageFromArray(labels)
    image.SetSpacing(SPACING)
    image.SetOrigin(ORIGIN)
    return image


@pytest.mark.parametrize("storage", ["plain", "axes swapped", "facing backward"])
def test_beads_come_into_focus_at_their_places_in_the_files_world(tmp_path, storage):
    image = image_of(block())
    if storage == "facing backward":
        image.SetDirection((-1, 0, 0, 0, -1, 0, 0, 0, 1))
    places = [image.TransformIndexToPhysicalPoint(bead[::-1]) for bead in BEADS]
    stored = sitk.Flip(sitk.PermuteAxes(image, (2, 0, 1)), (True, False, False)) if storage == "axes swapped" else image
    sitk.WriteImage(stored, str(tmp_path / "beads.nrrd"))
    settings = {
        "physics": engine.Physics(photons=200_000),
        "reconstruction": engine.Reconstruction(plane_spacing_mm=0.5),
    }
    record = engine.simulate(tmp_path / "beads.nrrd", "victre", "hologic-dimensions", tmp_path / "out", **settings)
    assert record["thickness_mm"] == pytest.approx(39)
    assert any("turned" in remark for remark in record["remarks"]) == (storage == "facing backward")
    result = sitk.ReadImage(str(tmp_path / "out" / "reconstruction.nii.gz"))
    planes = ndimage.gaussian_filter(sitk.GetArrayFromImage(result), (0, 1, 1))
    for place in places:
        x, y, _ = result.TransformPhysicalPointToIndex(place)
        near = planes[:, y - 20 : y + 20, x - 20 : x + 20]
        peak = ndimage.center_of_mass(np.maximum(near - 0.85 * near.max(), 0)) + np.array([0, y - 20, x - 20])
        miss = np.subtract(result.TransformContinuousIndexToPhysicalPoint(peak[::-1].tolist()), place)
        assert np.hypot(*miss[:2]) < 0.3
        assert abs(miss[2]) < 1


@pytest.mark.full
def test_fdas_phantom_is_imaged_and_overlays_its_reconstruction(tmp_path, shared_data):
    phantom = shared_data / "victre" / "pcl_1.mhd"
    options = ["--labels", "victre", "--system", "hologic-dimensions", "--kvp", "30", "--mas", "60", "--json"]
    done = deepvct("simulate", phantom, "--out", tmp_path, *options)
    record = json.loads((tmp_path / "exposure.json").read_text())
    assert json.loads(done.stdout) == record
    assert (record["kvp"], record["mas"]) == (30, 60)
    assert 0.15 < record["mgd_mgy"] / record["air_kerma_mgy"] < 0.4
    assert sitk.ReadImage(str(tmp_path / "projections" / "counts.nii")).GetSize()[2] == 15
    source = sitk.ReadImage(str(phantom))
    planes = sitk.GetArrayFromImage(sitk.Resample(sitk.ReadImage(str(tmp_path / "reconstruction.nii.gz")), source))
    labels = sitk.GetArrayFromImage(source)[149]
    seen, breast = planes[149] > 0.005, labels > 0
    assert 2 * (seen & breast).sum() / (seen.sum() + breast.sum()) > 0.95
    detail, gland = (each - ndimage.gaussian_filter(each, 8) for each in (planes[149], (labels > 2).astype(float)))
    core = ndimage.binary_erosion(breast, iterations=30)
    shifts = [(dy, dx) for dy in range(-4, 5, 2) for dx in range(-4, 5, 2)]
    assert max(shifts, key=lambda shift: (np.roll(detail, shift, (0, 1)) * gland)[core].sum()) == (0, 0)


def test_victres_materials_attenuate_as_in_fdas_own_tables(shared_data):
    with (shared_data / "physics" / "victre_penelope_mu.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if 15 <= float(row["keV"]) <= 40]
    for name, label in (("adipose", 1), ("glandular", 29), ("skin", 2)):
        kev, mu, density = np.transpose(
            [
                [float(row[key]) for key in ("keV", "mu_total_per_cm", "density_g_cm3")]
                for row in rows
                if row["material"] == name
            ]
        )
        assert 10 * VICTRE[label].as_material().at_density(density[0]).attenuation(kev) == pytest.approx(mu, rel=0.015)


def test_one_view_gives_projections_and_says_why_there_are_no_planes(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(np.full((20, 30, 25), 7, np.int16)), str(tmp_path / "block.nii"))
    (tmp_path / "labels.yaml").write_text("7: PMMA\n")
    record = engine.simulate(tmp_path / "block.nii", tmp_path / "labels.yaml", "hologic-2d", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["exposure.json", "projections"]
    assert "no reconstruction" in record["remarks"][0]
    assert record["mgd_mgy"] is None


@pytest.mark.parametrize("extra", [-10, 10])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_data_file_of_the_wrong_size_is_named(tmp_path, extra, zipped):
    sitk.WriteImage(sitk.GetImageFromArray(np.ones((4, 5, 6), np.uint8)), str(tmp_path / "a.mhd"))
    (tmp_path / "a.raw").unlink()
    data = b"\1" * (120 + extra)
    (tmp_path / f"a.raw{'.gz' * zipped}").write_bytes(gzip.compress(data) if zipped else data)
    with pytest.raises(InputError, match=r"a\.raw.*describes 120"):
        engine.load_phantom(tmp_path / "a.mhd", "victre")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.full((4, 5, 6), 0.5), "no label volume"),
        (np.full((4, 5, 6), 50), "only air, muscle and paddles"),
        (np.ones((5, 6)), "2 dimensions"),
    ],
)
def test_a_volume_that_is_no_phantom_is_refused(tmp_path, data, message):
    sitk.WriteImage(sitk.GetImageFromArray(data.astype(np.float32)), str(tmp_path / "a.mha"))
    with pytest.raises(InputError, match=message):
        engine.load_phantom(tmp_path / "a.mha", "victre")


def test_a_header_that_claims_too_much_is_refused_unread(tmp_path):
    (tmp_path / "a.mha").write_text(
        "NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    )
    with pytest.raises(InputError, match="past the limit"):
        engine.load_phantom(tmp_path / "a.mha", "victre")


def test_a_label_table_is_the_same_however_it_was_saved(tmp_path):
    save_labels(VICTRE, tmp_path / "victre.csv")
    assert load_labels(tmp_path / "victre.csv") == VICTRE
    (tmp_path / "a.yaml").write_text("1: fat\n2: {material: mixture, gland: 0.5, density_g_cm3: 0.98}\n")
    (tmp_path / "b.csv").write_text(
        "\ufeffMine;;;\r\n\r\nMaterial;Label;Gland;Density (g/cm3)\r\nAdipose ;1;;\r\n;;;\r\nMIXTURE;2,0;50%;0,98\r\n"
    )
    assert load_labels(tmp_path / "b.csv") == load_labels(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,material\n1,adipos\n", "line 2.*Did you mean 'adipose'"),
        ("label,material\n1,skin\n1,gland\n", "line 3.*twice"),
        ("label,material\n1.5,skin\n", "whole number"),
        ("label,material\n1,mixture\n", "needs a share of gland"),
        ("label,material,density\n1,skin,2\n", "Did you mean 'density_g_cm3'"),
        ("label,material,gland\n1,mixture,0,5\n", "more cells than the header"),
        ("number,material\n1,skin\n", "no header line with the columns label, material"),
    ],
)
def test_a_wrong_label_table_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_labels(tmp_path / "labels.csv")
