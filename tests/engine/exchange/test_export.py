import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from scipy import ndimage

from deepvct import engine
from deepvct.engine.exchange import export
from deepvct.engine.formats.volumes import patient_world
from trials import BASELINE, deepvct, tiny

NNUNET = ["nnunetv2==2.6.2", "batchgenerators==0.25.1", "nibabel==5.3.2", "acvl-utils==0.2.6"]
NNUNET += ["blosc2==4.18.0", "msgpack==1.2.4", "ndindex==1.10.1", "numexpr==2.14.2", "py-cpuinfo==9.0.0"]
PATHS = {
    "arc": {},
    "tee": {"path": {"kind": "t"}},
    "pivot": {"path": {"kind": "arc", "views": 9, "sweep_deg": 40, "pivot_mm": 45}},
    "lopsided": {"path": {"kind": "list", "xyz_mm": [(0, y, 690) for y in range(-40, 200, 40)]}},
}


def dicom_errors(folder):
    files = sorted(folder.rglob("*.dcm"))
    assert files
    said = {path.name: subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr for path in files}
    return [(name, line) for name, text in said.items() for line in text.splitlines() if "Error" in line]


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """Three beads in a block that lies obliquely in its file, scanned on a T path with a tilting detector."""
    folder = tmp_path_factory.mktemp("simulated")
    labels = np.ones((30, 70, 44), np.uint8)
    labels[6:9, 10:13, 8:11] = labels[20:23, 50:53, 30:33] = labels[14:17, 30:33, 10:13] = 2
    image = sitk.GetImageFromArray(labels)
    image.SetOrigin((5, -60, 9))
    image.SetDirection((0.96, 0.28, 0, -0.28, 0.96, 0, 0, 0, 1))
    sitk.WriteImage(image, folder / "block.mha")
    (folder / "labels.yaml").write_text("1: adipose\n2: aluminium\n")
    for name, changes in PATHS.items():
        detector = {"binning": 4, "tilt_deg": 4 * (name == "tee")}
        system = engine.System(preset="hologic-dimensions", detector=detector, **changes)
        engine.save_system(system, folder / f"{name}.yaml")
        settings = {
            "physics": engine.Physics(photons=20_000),
            "reconstruction": engine.Reconstruction(plane_spacing_mm=2),
        }
        engine.simulate(folder / "block.mha", folder / "labels.yaml", system, folder / name, **settings, device="cpu")
        engine.export(folder / name, "dicom", folder / f"{name}-dicom")
    return folder


@pytest.mark.parametrize("format", export.FORMATS)
def test_an_export_is_read_back_with_the_same_voxels_in_the_same_places(plain_run, tmp_path, format):
    engine.export(plain_run, format, tmp_path, ["test-0001", "validation"], device="cpu")
    sample, world = plain_run.sample("test-0001"), patient_world("ML")
    paths = sorted(path for path in tmp_path.glob("*/test-0001*") if path.is_file())
    assert len(paths) == (2 if format == "nnunet" else 3)
    for path, layer in zip(paths, ("image", "truth", "breast"), strict=False):
        image, wanted = engine.read_image(path), sample[layer]
        step = np.ptp(wanted.data) / 65535 * (format == "dicom" and layer == "image")
        assert np.abs(image.data - (wanted.data if layer == "image" else wanted.data >= 128)).max() <= step
        assert image.spacing_mm == pytest.approx(wanted.grid.spacing_mm)
        assert image.world.origin == pytest.approx(world.axes @ wanted.grid.origin_mm, abs=1e-4)
        assert image.world.axes == pytest.approx(world.axes)
    assert len((tmp_path / "cases.csv").read_text().splitlines()) == 4
    if format == "dicom":
        assert dicom_errors(tmp_path) == []
    if format != "tiff":
        # As another program reads it, the nipple is anterior: the breast narrows toward -y of LPS.
        other = sitk.ReadImage(paths[0])
        assert other.GetOrigin() == pytest.approx(world.axes @ sample["image"].grid.origin_mm, abs=1e-4)
        assert other.TransformIndexToPhysicalPoint((9, 0, 0))[1] < other.GetOrigin()[1] - 10


@pytest.mark.full
def test_a_full_export_is_the_whole_breast_on_the_detectors_pixels_and_the_same_case(plain_run, tmp_path):
    done = deepvct(
        "export",
        plain_run.folder,
        "--format",
        "nifti",
        "--out",
        tmp_path / "full",
        "--case",
        "test",
        "--resolution",
        "full",
        "--json",
    )
    assert json.loads(done.stdout)["cases"] == 4
    mask = engine.read_image(tmp_path / "full/masks/test-0000.nii.gz")
    assert set(np.unique(mask.data)) == {0, 1}
    assert mask.spacing_mm == pytest.approx((2, 1.12, 1.12))
    assert 2 * len(mask.data) == pytest.approx(plain_run.cohort["thickness_mm"][0], abs=1)
    shutil.copytree(plain_run.folder, tmp_path / "run")
    cases = engine.add_model(tmp_path / "run", tmp_path / "full/masks").cases
    assert (dice := cases.loc[cases["model"] == "masks", "dice"]).min() > 0.88
    (tmp_path / "bare").mkdir()
    for path in (tmp_path / "full/masks").iterdir():
        np.save(tmp_path / "bare" / path.name.replace(".nii.gz", ".npy"), 3 * engine.read_image(path).data)
    cases = engine.add_model(tmp_path / "run", tmp_path / "bare", label=3).cases
    assert cases.loc[cases["model"] == "bare", "dice"].tolist() == pytest.approx(dice.tolist(), abs=1e-4)


def test_each_arm_has_a_folder_and_nothing_is_overwritten(finished_run, tmp_path):
    engine.export(finished_run, "tiff", tmp_path, ["test-0000"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["arm-1-mgd-mgy-0.01", "arm-2-mgd-mgy-2"]
    for arguments, message in {
        ("nifti", tmp_path): "not empty",
        ("nifty", tmp_path / "new"): "Did you mean 'nifti'",
        ("nifti", tmp_path / "new", ("test-9",)): "no case or split",
    }.items():
        with pytest.raises(engine.InputError, match=message):
            engine.export(finished_run, *arguments)


def test_cases_are_not_simulated_again_by_another_algorithm(plain_run, tmp_path, monkeypatch):
    monkeypatch.setattr("deepvct.engine.results.store.SIMULATION_VERSION", 99)
    with pytest.raises(engine.InputError, match="cannot be simulated again"):
        engine.export(plain_run, "dicom", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_projections_say_that_they_are_synthetic_and_give_their_technique(simulated):
    exposure = json.loads((simulated / "arc/exposure.json").read_text())
    views = [pydicom.dcmread(path) for path in sorted((simulated / "arc-dicom/projections").iterdir())]
    assert [float(view.PositionerPrimaryAngle) for view in views] == pytest.approx(np.linspace(-7.5, 7.5, 15))
    assert sum(view.ExposureInuAs for view in views) / 1000 == pytest.approx(exposure["mas"], rel=1e-3)
    first = views[0]
    assert (first.KVP, first.BodyPartThickness, first.FilterMaterial) == (exposure["kvp"], 30, "ALUMINUM")
    assert (first.PresentationIntentType, first.PatientName.family_name) == ("FOR PROCESSING", "SYNTHETIC")
    assert dicom_errors(simulated / "tee-dicom") == []


@pytest.mark.parametrize("name", ["arc", "tee"])
@pytest.mark.parametrize("folder", ["", "-dicom"])
def test_reconstructing_simulates_projections_gives_its_reconstruction(simulated, tmp_path, name, folder):
    found = engine.reconstruct_files(
        simulated / f"{name}{folder}/projections", tmp_path / "out.nii", "ge-pristina", device="cpu"
    )
    ours, wanted = sitk.ReadImage(tmp_path / "out.nii"), sitk.ReadImage(simulated / name / "reconstruction.nii.gz")
    for fact in ("GetOrigin", "GetDirection", "GetSpacing"):
        assert getattr(ours, fact)() == pytest.approx(getattr(wanted, fact)(), abs=1e-5)
    ours, wanted = (sitk.GetArrayFromImage(each) for each in (ours, wanted))
    assert np.abs(ours - wanted).max() <= (2e-3 * wanted.max() if folder else 0)
    assert "and not the system" in found["remarks"][0]


def without_private_elements(source, target):
    target.mkdir()
    for path in source.iterdir():
        (view := pydicom.dcmread(path)).remove_private_tags()
        view.save_as(target / path.name)
    return target


def on_grid_of(path, other):
    image = sitk.Resample(sitk.ReadImage(path), other, sitk.Transform(), sitk.sitkLinear)
    return sitk.GetArrayFromImage(image).ravel(), sitk.GetArrayFromImage(other).ravel()


@pytest.mark.parametrize("name", PATHS)
def test_exported_projections_reconstruct_by_their_standard_elements_alone(simulated, tmp_path, name):
    source = without_private_elements(simulated / f"{name}-dicom/projections", tmp_path / "views")
    found = engine.reconstruct_files(source, tmp_path / "out.nii", "siemens-inspiration", {"plane_spacing_mm": 2})
    assert "contradicts siemens" in found["remarks"][1]
    # The block's file has a world of its own. The projections are hung as a left CC.
    wanted = sitk.ReadImage(simulated / name / "reconstruction.nii.gz")
    wanted.SetDirection((0, 1, 0, -1, 0, 0, 0, 0, 1))
    wanted.SetOrigin((-(wanted.GetSize()[1] - 1) * 0.28, -0.28, 1))
    ours, wanted = on_grid_of(tmp_path / "out.nii", wanted)
    assert np.corrcoef(ours, wanted)[0, 1] > 0.97


def test_a_runs_ml_projections_are_hung_and_angled_as_a_clinics_and_give_its_planes(plain_run, tmp_path):
    engine.export(plain_run, "dicom", tmp_path / "out", ["test-0000"], resolution="full", device="cpu")
    source = without_private_elements(tmp_path / "out/projections/test-0000", tmp_path / "views")
    views = [pydicom.dcmread(path) for path in sorted(source.iterdir())]
    assert (views[0].PatientOrientation, views[0].PositionerPrimaryAngleDirection) == (["A", "F"], "CC")
    assert np.mean([float(view.PositionerPrimaryAngle) for view in views]) == pytest.approx(-90)
    planes = pydicom.dcmread(tmp_path / "out/images/test-0000.dcm")
    named = planes.SharedFunctionalGroupsSequence[0].DerivationImageSequence[0].SourceImageSequence
    assert [each.ReferencedSOPInstanceUID for each in named] == [view.SOPInstanceUID for view in views]
    engine.reconstruct_files(source, tmp_path / "standard.nii", settings={"plane_spacing_mm": 2})
    engine.reconstruct_files(tmp_path / "out/projections/test-0000", tmp_path / "exact.nii")
    assert np.corrcoef(*on_grid_of(tmp_path / "standard.nii", sitk.ReadImage(tmp_path / "exact.nii")))[0, 1] > 0.98


def test_a_flat_field_that_is_given_stands_in_for_a_simulated_folders_own(simulated, tmp_path):
    shutil.copytree(simulated / "arc/projections", tmp_path / "views")
    (tmp_path / "views/flat.nii").rename(tmp_path / "flat.nii")
    engine.reconstruct_files(tmp_path / "views", tmp_path / "out.nii", flat=tmp_path / "flat.nii", device="cpu")
    wanted = engine.read_image(simulated / "arc/reconstruction.nii.gz")
    assert np.array_equal(engine.read_image(tmp_path / "out.nii").data, wanted.data)


def beads_in(path):
    """The (z, y, x) of the brightest voxel near each bead, less where it is in the scanner's frame."""
    image = engine.read_image(path)
    points = np.moveaxis(np.indices(image.data.shape), 0, -1) * image.spacing_mm + image.world.origin[::-1]
    for bead in np.array([(7.5, -23.5, 9.5), (21.5, 16.5, 31.5), (15.5, -3.5, 11.5)]):
        near = np.abs(points - bead)[..., 1:].max(axis=-1) < 6
        weights = np.maximum(image.data[near] - 0.85 * image.data[near].max(), 0)
        yield weights @ points[near] / weights.sum() - bead


@pytest.mark.parametrize("kind", ["tiffs", "integrals", "mirrored", "turned", "backward"])
def test_a_labs_projections_put_beads_where_they_are_and_what_was_assumed_is_said(simulated, tmp_path, kind):
    counts, flat = (engine.read_image(simulated / f"arc/projections/{name}.nii").data for name in ("counts", "flat"))
    (source := tmp_path / "views").mkdir()
    options = {"system": simulated / "arc.yaml", "thickness_mm": 30, "spacing_mm": 0.56}
    if kind == "integrals":
        np.save(source := tmp_path / "views.npy", np.asfortranarray(-np.log(counts / flat)))
    else:
        stored = {"mirrored": counts[..., ::-1], "turned": counts.mT[:, ::-1], "backward": counts[::-1]}
        for number, view in enumerate(stored.get(kind, counts), 1):
            tifffile.imwrite(source / f"{number}.tif", view)
    found = engine.reconstruct_files(source, tmp_path / "out.nrrd", **options, device="cpu")
    assert (np.abs(list(beads_in(tmp_path / "out.nrrd"))) < (2, 0.5, 0.5)).all()
    said = {
        "turned": "turned",
        "backward": "sweep reversed",
        "tiffs": "no flat field",
        "integrals": "as line integrals",
        "mirrored": "mirrored",
    }
    assert said[kind] in " ".join(found["remarks"])


def test_what_projections_do_not_state_is_asked_for(simulated, tmp_path):
    np.save(views := tmp_path / "views.npy", engine.read_image(simulated / "arc/projections/counts.nii").data)
    options = {}
    for message, more in (
        ("--system", {"system": "siemens-inspiration"}),
        ("15 views, but", {"system": "hologic-dimensions"}),
        ("--spacing-mm", {"spacing_mm": 0.56}),
        ("--thickness-mm", {"thickness_mm": 30, "flat": simulated / "block.mha"}),
        ("The flat field has", {}),
    ):
        with pytest.raises(engine.InputError, match=message):
            engine.reconstruct_files(views, tmp_path / "out.nii", **options)
        options |= more
    done = deepvct("reconstruct", simulated / "arc-dicom/images", "--out", tmp_path / "out.nii")
    assert (done.returncode, "For Processing" in done.stderr) == (2, True)
    assert not (tmp_path / "out.nii").exists()


@pytest.mark.full
def test_nnunets_own_check_passes_the_data_set(plain_run, tmp_path):
    engine.export(plain_run, "nnunet", dataset := tmp_path / "Dataset501_Density")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "lib", *NNUNET], check=True
    )
    script = "from nnunetv2.experiment_planning.verify_dataset_integrity import verify_dataset_integrity as verify\n"
    script += "import sys; verify(sys.argv[1], 1)"

    def check():
        return subprocess.run(
            [sys.executable, "-c", script, dataset],
            env=os.environ | {"PYTHONPATH": str(tmp_path / "lib")},
            capture_output=True,
            text=True,
        )

    assert (done := check()).returncode == 0, done.stderr
    (dataset / "labelsTr/train-0000.nii.gz").unlink()
    assert check().returncode != 0


@pytest.mark.parametrize("resolution", export.RESOLUTIONS)
def test_one_tissue_exports_no_invented_label_and_a_lesions_indices_are_where_it_shows(resolution, tmp_path):
    mass = {"shape": "ellipsoidal", "radius_mm": 3, "density_ratio": 2, "at_mm": [[22, -14, 27]]}
    changes = {"phantom.masses": mass, "phantom.dense_fraction": 0, "system.path.sweep_deg": 45, "models": BASELINE}
    run = engine.run(tiny(changes | {"cohort": {"train": 1, "validation": 1, "test": 1}}), tmp_path / "run", 1, "cpu")
    engine.export(run, "nifti", tmp_path / "out", ["test"], resolution=resolution, device="cpu")
    image, mask = (engine.read_image(tmp_path / "out" / part / "test-0000.nii.gz") for part in ("images", "masks"))
    index = pd.read_csv(tmp_path / "out" / "lesions.csv").loc[0, ["plane", "row", "column"]].to_numpy(float)
    smooth = ndimage.gaussian_filter(image.data, 2 / np.array(image.spacing_mm))
    assert np.abs((np.unravel_index(smooth.argmax(), smooth.shape) - index) * image.spacing_mm).max() < 2.1
    assert not mask.data.any()
