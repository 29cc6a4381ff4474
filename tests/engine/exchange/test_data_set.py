"""`generate`, and the processing for presentation."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy import ndimage

from deepvct import engine
from deepvct.engine.bench.overhead import local_scheduler
from deepvct.engine.presentation.enhancement import enhance
from deepvct.engine.presentation.equalisation import equalise
from trials import deepvct

QUICK = {
    "phantom.voxel_mm": 1,
    "phantom.volume_ml": 250,
    "phantom.density": 0.04,
    "phantom.masses": {"shape": "circumscribed", "radius_mm": 5, "density_ratio": 1.5},
    "phantom.calcifications": None,
    "phantom.lesions_in": "each",
    "system.detector.binning": 8,
    "physics.photons": 10_000,
}
PLANES = {"system": {"preset": "hologic-dimensions", "path": {"views": 7}, "detector": {"binning": 4}}}


def quick(changes=None):
    return engine.load_trial("population", changes=QUICK | (changes or {}))


def generate(out, changes=None, count=1, **options):
    return engine.generate(quick(changes), out, count, workers=1, device="cpu", **options)


def picture(path):
    return np.array(Image.open(path))


@pytest.fixture(scope="module")
def pngs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "a set, naïve"
    settings = [word for key, value in QUICK.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    done = deepvct("generate", "population", "--out", folder, "--count", 1, "--phantoms", "--json", *settings)
    assert (done.returncode, json.loads(done.stdout or "{}").get("images")) == (0, 4), done.stderr
    return folder


def test_four_views_are_hung_as_in_a_clinic_with_masks_and_boxes_on_the_mass(pngs):
    cases, boxes = pd.read_csv(pngs / "cases.csv"), pd.read_csv(pngs / "boxes.csv").set_index("case")
    assert list(cases.columns[:9]) == [
        *("case", "patient", "side", "view", "pixel_mm", "thickness_mm", "density", "density_class", "mgd_mgy")
    ]
    assert list(cases["case"]) == [f"test-0000-{side}-{view}" for side in "LR" for view in ("CC", "MLO")]
    assert list(cases["density"]) == pytest.approx([0.04] * 4, abs=0.01)
    for row in cases.itertuples():
        image, mask = (picture(pngs / kind / f"{row.case}.png") for kind in ("images", "masks"))
        wall, far = (image[:, 0], image[:, -1]) if row.side == "L" else (image[:, -1], image[:, 0])
        assert (image.dtype, np.mean(wall > 0) > 0.7, far.any()) == (np.uint16, True, False)
        assert mask[np.unravel_index(ndimage.gaussian_filter(image / 1.0, 4).argmax(), image.shape)] == 255
        # The mass is 10 mm across, and is magnified by about 7%.
        assert np.sqrt(4 / np.pi * np.count_nonzero(mask)) * row.pixel_mm == pytest.approx(10.7, 0.15)
        (down, across), box = ndimage.find_objects(mask // 255)[0], boxes.loc[row.case]
        assert (box.row, box.column, box.row + box.height, box.column + box.width) == (
            *(down.start, across.start, down.stop, across.stop),
        )
        if row.view == "MLO":
            assert wall[: len(wall) // 6].mean() > 1.3 * wall[-len(wall) // 3 :].mean()  # The muscle is at the top.


def test_a_label_volume_holds_the_density_and_can_be_imaged_again(pngs):
    name = pngs / "phantoms" / "test-0000-R-MLO"
    labels, table = sitk.GetArrayFromImage(sitk.ReadImage(f"{name}.nii.gz")), pd.read_csv(f"{name}.csv")
    table["voxels"] = np.bincount(labels.ravel(), minlength=len(table))
    tissue = table[~table["role"].isin(["air", "skin", "muscle", "lesion"])]
    assert (tissue["gland"] * tissue["voxels"]).sum() / tissue["voxels"].sum() == pytest.approx(0.04, abs=0.01)
    assert {"fat", "gland", "ligament", "duct", "vessel", "skin", "nipple", "muscle", "mass"} <= set(table["name"])
    thickness_mm = pd.read_csv(pngs / "cases.csv")["thickness_mm"].iloc[-1]
    assert engine.load_phantom(f"{name}.nii.gz", f"{name}.csv").phantom.thickness_mm == pytest.approx(thickness_mm)


@pytest.mark.full
def test_it_resumes_to_the_same_bytes_and_keeps_what_the_user_changed(pngs, tmp_path):
    folder = shutil.copytree(pngs, tmp_path / "set")
    (folder / "images" / "test-0000-R-CC.png").unlink()
    (edited := folder / "masks" / "test-0000-R-CC.png").write_bytes(b"mine")
    assert engine.generate(engine.load_trial(folder / "trial.yaml"), folder, 1, phantoms=True)["images"] == 4
    for name in ("images/test-0000-R-CC.png", "cases.csv", "boxes.csv"):
        assert (folder / name).read_bytes() == (pngs / name).read_bytes()
    assert edited.read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"seed": 1}, {}, "other settings"),
        ({}, {"format": "dicom"}, "in the format png"),
        ({}, {"format": "jpeg"}, "no format 'jpeg'"),
        ({}, {"count": 0}, "count from 1"),
        ({}, {"count": None, "cases": ["7"]}, "is no case"),
        ({"presentation.synthetic_2d": True}, {}, "a mammogram has no planes"),
        ({"factors": {}, "phantom.hanging": True}, {}, "needs a CT scanner"),
        ({"phantom.masses.placement": "middle"}, {}, "refers to one view"),
    ],
)
def test_what_cannot_be_made_is_refused_and_changes_nothing(pngs, changes, options, message):
    before = sorted(pngs.rglob("*"))
    with pytest.raises(engine.InputError, match=message):
        generate(pngs, changes, **options)
    assert sorted(pngs.rglob("*")) == before


def test_a_data_set_is_no_run_and_other_tasks_refuse_its_processing(tmp_path):
    with pytest.raises(engine.InputError, match="deepvct generate"):
        engine.run(quick(), tmp_path / "run")
    with pytest.raises(engine.InputError, match=r"presentation\.look: has no effect"):
        engine.plan(engine.load_trial("density", changes={"presentation.look": "siemens"}))
    (tmp_path / "mine.txt").write_text("")
    with pytest.raises(engine.InputError, match="not empty"):
        generate(tmp_path)
    assert engine.plan(engine.load_trial("population"), device="cpu").arms == 4


@pytest.mark.full
def test_dicom_passes_dciodvfy_and_its_planes_are_sharp_where_the_mask_is(pngs, tmp_path):
    generate(tmp_path / "flat", format="dicom")
    one_view = {"factors": {}, "phantom.side": "right", "phantom.view": "MLO", "presentation.synthetic_2d": True}
    generate(tmp_path / "deep", PLANES | one_view, format="dicom")
    files = sorted(tmp_path.rglob("*.dcm"))
    said = [subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr for path in files]
    assert (len(files), [line for text in said for line in text.splitlines() if "Error" in line]) == (6, [])
    exam = [pydicom.dcmread(path) for path in sorted((tmp_path / "flat" / "images").iterdir())]
    assert [file.ImageLaterality + file.ViewPosition for file in exam] == ["LCC", "LMLO", "RCC", "RMLO"]
    assert [len({file[key].value for file in exam}) for key in ("StudyInstanceUID", "SeriesInstanceUID")] == [1, 4]
    assert np.array_equal(exam[3].pixel_array << 4, picture(pngs / "images" / "test-0000-R-MLO.png"))

    planes = pydicom.dcmread(tmp_path / "deep" / "images" / "test-0000-R-MLO.dcm").pixel_array
    mask = np.array([picture(path) for path in sorted((tmp_path / "deep" / "masks" / "test-0000-R-MLO").iterdir())])
    box = pd.read_csv(tmp_path / "deep" / "boxes.csv").iloc[0]
    plane, lesion = planes[box.plane].astype(float), mask[box.plane] > 0
    around = ndimage.binary_dilation(lesion, iterations=6) & ~lesion & (plane > 0)
    assert (mask.shape, plane[lesion].mean() > 1.5 * plane[around].mean()) == (planes.shape, True)
    # An unprocessed plane has a bright ring within the skin line.
    depth_mm = ndimage.distance_transform_edt(plane > 0) * 0.56
    ring, middle = (np.median(plane[(depth_mm > low) & (depth_mm < high)]) for low, high in ((4, 10), (20, 60)))
    assert ring == pytest.approx(middle, 0.15)


def test_a_look_is_a_factor(tmp_path):
    generate(
        tmp_path, {"factors": {"presentation.look": ["hologic", "siemens"]}, "phantom.side": "right"}, format="nifti"
    )
    hologic, siemens = (
        sitk.ReadImage(tmp_path / "images" / f"test-0000-R-CC-{n}.nii.gz") for n in ("hologic", "siemens")
    )
    dark, grey = (np.median((values := sitk.GetArrayFromImage(image))[values > 0]) for image in (hologic, siemens))
    assert (dark < 1300 < grey, hologic.GetSpacing()[0]) == (True, pytest.approx(0.56))


@pytest.mark.parametrize("first_mm", [-100, -88], ids=["whole", "over the edge"])
def test_equalisation_flattens_a_thinning_edge_and_keeps_what_lies_in_it(first_mm):
    y, x = np.ogrid[first_mm:100:0.2, 0:110:0.2]
    depth = 90 - np.hypot(y, x)
    thickness_mm = 50 * np.sqrt(np.clip(depth / 14, 0, 1))
    discs = [np.hypot(y - at_y, x - at_x) < 2 for at_y, at_x in ((0, 40), (0, 83))]
    tissue_mm = equalise((0.05 * (thickness_mm + 3 * sum(discs))).astype(np.float32), 0.2, 50, 0).tissue_mm
    assert [np.median(tissue_mm[disc]) for disc in discs] == pytest.approx([3, 3], abs=0.4)
    assert np.quantile(np.abs(tissue_mm[(depth > 2) & (y > -70) & ~sum(discs).astype(bool)]), 0.99) < 1
    assert not tissue_mm[depth < -1].any()


def test_the_pyramid_gives_an_image_back_at_unit_gains_and_amplifies_by_size():
    image = np.random.default_rng(0).normal(size=(101, 77)).astype(np.float32)
    assert enhance(image, 0.1, (1,) * 6, 1) == pytest.approx(image, abs=1e-4)
    fine, coarse = (np.tile(np.sin(np.arange(2048, dtype=np.float32) / period), (512, 1)) for period in (0.5, 60))
    gains = [enhance(wave, 0.1, (3, 3, 1, 1, 1, 1), 1).std() / wave.std() for wave in (fine, coarse)]
    assert gains == pytest.approx([3, 1], abs=0.1)


@pytest.mark.full
def test_a_cluster_writes_the_same_files(pngs, tmp_path):
    with local_scheduler(1) as address:
        assert generate(tmp_path, count=2, scheduler=address)["patients"] == 2
    name = "images/test-0000-L-MLO.png"
    assert (tmp_path / name).read_bytes() == (pngs / name).read_bytes()


@pytest.mark.full
def test_a_hanging_breast_is_written_in_hu(tmp_path):
    ct = {"system": {"preset": "breast-ct", "path": {"views": 60}, "detector": {"binning": 4}}}
    generate(tmp_path, ct | {"factors": {}, "phantom.hanging": True, "reconstruction.pixel_mm": 1.5}, format="nifti")
    image, mask = (sitk.GetArrayFromImage(sitk.ReadImage(next((tmp_path / n).iterdir()))) for n in ("images", "masks"))
    assert -250 < np.median(image[image > -500]) < -80 < 250 < np.median(image[mask > 0])


@pytest.mark.full
def test_every_setting_of_the_population_changes_its_images():
    trial = quick({"factors": {}, "phantom.density": None, "phantom.volume_ml": None, "phantom.voxel_mm": 1.5})
    changes = {"side": "right", "view": "ML", "hanging": True, "density": 0.3, "density_class": "dense"}
    changes |= {"densities": "volpara", "volume_ml": 300, "usual_thickness_mm": 35, "thickness_mm": 44.0}
    changes |= {"thickness_ratio": 1.2, "skin_mm": 3, "voxel_mm": 2, "benign": {"lymph_nodes": 9, "calcifications": 50}}
    assert set(engine.AnatomicalSpec.model_fields) - set(changes) == {"kind", "masses", "calcifications", "lesions_in"}
    data = trial.model_dump(mode="json")
    variants = [data | {"phantom": data["phantom"] | {key: value}} for key, value in changes.items()]
    variants += [data | {"presentation": setting} for setting in ({}, {"look": "siemens"}, {"binning": 2})]
    images = {engine.image_breast(engine.make_trial(variant))[0].volume.data.tobytes() for variant in variants}
    assert len(images) == len(variants)
