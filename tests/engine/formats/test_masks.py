"""Masks as other programs save them, read and laid on their images in the one way that all commands share."""

import json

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
from scipy import ndimage

from deepvct import engine
from deepvct.engine.formats.masks import read_mask
from deepvct.engine.formats.placement import mask_on
from deepvct.engine.runner.imported import imported_samples
from deepvct.engine.tasks.lesion_roi.task import LesionRoi
from deepvct.engine.trial.cohort import Files
from deepvct.engine.trial.subjects import Subject
from dicoms import write_dicom, write_segmentation, write_series
from trials import deepvct

LABELS = np.zeros((12, 14, 16), np.uint8)
LABELS[1:3, 2:6, 3:9] = LABELS[9, 3:5, 4:8] = 1
LABELS[3:7, 7:12, 8:13] = 2
GREYS = (10 + 100 * LABELS).astype(np.uint16)
DISC = np.hypot(*np.ogrid[-15:33, -22:42]) < 11
SPACING, ORIGIN = (0.25, 0.5, 2.0), (10.0, 20.0, 30.0)


def located(data, spacing=SPACING, origin=ORIGIN):
    image = sitk.GetImageFromArray(data)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    return image


def save(path, data, **place):
    path.parent.mkdir(exist_ok=True)
    sitk.WriteImage(data if isinstance(data, sitk.Image) else located(data, **place), path)
    return path


def series(folder, **options):
    write_series(folder, GREYS, **options)
    return [folder / f"IM{len(GREYS) - k}" for k in range(len(GREYS))]


@settings(deadline=None, derandomize=True, max_examples=80)
@given(
    st.permutations(["LR", "AP", "SI"]),
    st.tuples(*[st.integers(0, 1)] * 3),
    st.sampled_from([".nii.gz", ".mha", ".nrrd"]),
    st.sampled_from([(1, "u1"), (255, "u1"), (7, "i2"), (0.999, "f4")]),
    st.booleans(),
    st.sampled_from([ORIGIN, (0, 0, 0)]),
)
def test_a_mask_in_any_orientation_type_and_crop_marks_the_same_voxels(
    tmp_path_factory, axes, signs, ending, kind, crop, origin
):
    folder, mask = tmp_path_factory.mktemp("mask"), located(((LABELS == 1) * kind[0]).astype(kind[1]), origin=origin)
    mask = sitk.DICOMOrient(mask[3:9, 2:6, 1:10] if crop else mask, "".join(map(str.__getitem__, axes, signs)))
    image = engine.read_image(save(folder / "image.mha", GREYS, origin=origin))
    assert np.array_equal(mask_on(image, read_mask(save(folder / f"mask{ending}", mask))), LABELS == 1)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("axes", [(1, 0, 0, 0, 1, 0), (0, 0.6, 0.8, -1, 0, 0)])
def test_a_dicom_segmentation_with_skipped_planes_and_two_segments(tmp_path, kind, axes):
    masks = np.stack([LABELS == 1, LABELS == 2], axis=-1).astype(np.uint8)
    path = write_segmentation(tmp_path / "seg.dcm", series(tmp_path / "ct", axes=axes), masks, ["Cyst", "Tumour"], kind)
    image = engine.read_image(tmp_path / "ct")
    for label, wanted in {1: LABELS == 1, "tumour": LABELS == 2, "1,2": LABELS > 0}.items():
        assert np.array_equal(mask_on(image, read_mask(path, label)), wanted)
    assert [(each["name"], each["voxels"]) for each in engine.describe(path)["segments"]] == [
        ("Cyst", 56),
        ("Tumour", 100),
    ]
    with pytest.raises(engine.InputError, match=r"1 \(Cyst\), 2 \(Tumour\).*--label"):
        engine.features(tmp_path / "ct", path)


@pytest.mark.parametrize("planes", [[4], [2, 10], [1, 4, 11]])
@pytest.mark.parametrize("thickness", [2, 4, None])
def test_a_segmentations_lone_planes_stay_single_whatever_it_says_of_its_spacing(tmp_path, planes, thickness):
    mask = np.zeros_like(LABELS)
    mask[planes, 3:6, 4:9] = 1
    file = pydicom.dcmread(write_segmentation(path := tmp_path / "seg.dcm", series(tmp_path / "ct"), mask, ["a"]))
    measures = file.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.SliceThickness = thickness
    del measures.SpacingBetweenSlices
    file.save_as(path)
    other = save(tmp_path / "mask.nii", mask)
    assert engine.features(tmp_path / "ct", path)["voxels"] == mask.sum()
    assert engine.score(path, other) == engine.score(other, path) == engine.score(other, other)


def test_segmentations_of_other_planes_score_zero_and_one_of_a_mammogram_is_read(tmp_path):
    sources, first = series(tmp_path / "ct"), LABELS * (LABELS == 1) * (np.arange(12) < 3)[:, None, None]
    paths = [
        write_segmentation(tmp_path / f"{k}.dcm", sources, np.roll(first, k, 0).astype("u1"), ["a"]) for k in (0, 6)
    ]
    assert engine.score(*paths)["dice"] == 0
    view = write_dicom(tmp_path / "view.dcm", (100 * DISC).astype("u2"), SOPClassUID="1.2.840.10008.5.1.4.1.1.1.2")
    path = write_segmentation(tmp_path / "flat.dcm", [view], np.dstack([~DISC, DISC])[None].astype("u1"), "ab")
    assert engine.features(view, path, label="b")["voxels"] == DISC.sum()


def one_hot(folder, style):
    classes = np.stack([k == LABELS for k in range(3)]).astype(np.uint8)
    affine = nibabel.load(save(folder / "plain.nii", LABELS)).affine
    if style == "numpy":
        np.savez(path := folder / "a.npz", probabilities=(0.1 + 0.7 * classes).astype("f4"))
    elif style == "vector":
        path = save(folder / "a.mha", located(np.ascontiguousarray(np.moveaxis(classes, 0, -1))))
    elif style == "vector nifti":
        path = save(folder / "a.nii", located(np.ascontiguousarray(np.moveaxis(classes, 0, -1))))
    elif style == "tiff":
        tifffile.imwrite(path := folder / "a.tif", 255 * classes.swapaxes(0, 1), imagej=True, metadata={"axes": "ZCYX"})
    else:
        data = {"last": classes.T, "no background": classes[1:].T, "first": np.moveaxis(classes.T, -1, 0)}[style]
        nibabel.save(nibabel.Nifti1Image(data, affine), path := folder / "a.nii.gz")
    return path


@pytest.mark.parametrize("style", ["last", "no background", "first", "vector", "vector nifti", "numpy", "tiff"])
def test_a_label_chooses_among_the_layers_of_a_one_hot_file(tmp_path, style):
    path = one_hot(tmp_path, style)
    assert [engine.score(tmp_path / "plain.nii", path, label=label)["dice"] for label in (1, 2)] == [1, 1]
    with pytest.raises(engine.InputError, match="--label"):
        engine.score(save(tmp_path / "one.nii", (LABELS == 1).astype("u1")), path)
    with pytest.raises(engine.InputError, match="is a segmentation"):
        engine.features(path, tmp_path / "one.nii")


def slicer_file(path):
    """Two layers, in which the margin overlaps the tumour, cropped to what is marked."""
    margin = ndimage.binary_dilation(LABELS == 2)
    header = {"space": "left-posterior-superior", "kinds": ["list", "domain", "domain", "domain"]}
    header |= {"space directions": [[np.nan] * 3, *np.diag(SPACING)], "space origin": np.add(ORIGIN, SPACING)}
    for k, (name, layer, value) in enumerate([("Cyst", 0, 1), ("Tumour", 0, 2), ("Margin", 1, 1)]):
        header |= {f"Segment{k}_Name": name, f"Segment{k}_Layer": str(layer), f"Segment{k}_LabelValue": str(value)}
    path.parent.mkdir(exist_ok=True)
    nrrd.write(str(path), np.stack([LABELS.T, margin.T.astype("u1")])[:, 1:, 1:, 1:], header)
    return path, margin


def test_a_slicer_segmentation_of_layers_is_chosen_from_by_name_and_pairs_with_its_image(tmp_path):
    (path, margin), image = slicer_file(tmp_path / "truth" / "p7.seg.nrrd"), save(tmp_path / "image.nii", GREYS)
    found = json.loads(deepvct("features", image, path, "--label", "margin", "--json").stdout)
    assert (found["voxels"], engine.features(image, path, label=3)["voxels"]) == (margin.sum(), margin.sum())
    save(tmp_path / "ours" / "P7.nii.gz", (LABELS == 2).astype("u1"))
    assert engine.score(tmp_path / "truth", tmp_path / "ours", label="Tumour")["dice"] == 1
    with pytest.raises(engine.InputError, match=r"no such label as 'node'.*3 \(Margin\)"):
        engine.features(image, path, label="node")


def pictures(folder):
    white, clear = 255 * DISC.astype("u1"), np.zeros((*DISC.shape, 3), "u1")
    for name, data in {
        "black-on-clear.png": np.dstack([clear, white]),
        "white-on-clear.png": np.dstack([clear + 255, white]),
        "red-glaze.png": np.dstack([clear + np.array([255, 0, 0], "u1"), white // 2]),
        "red.png": np.dstack([white, clear[..., :2]]),
        "red-on-white.bmp": np.dstack([clear[..., 0] + 255, ~white, ~white]),
        "viridis.png": np.array([(68, 1, 84), (253, 231, 37)], "u1")[DISC.astype(int)],
        "lossy.jpg": white,
        "bits.png": DISC,
        "bits.pbm": DISC,
        "smooth.png": np.rint(ndimage.gaussian_filter(white.astype(float), 0.6)).astype("u1"),
    }.items():
        Image.fromarray(data).save(folder / name)
    Image.fromarray(DISC).save(folder / "fax.tif", compression="group4")
    for name, (data, colours) in {
        "labels.png": (DISC, [0, 0, 0, 128, 0, 0]),
        "packed.png": (~DISC, [255, 0, 0, 0, 0, 0]),
        "inverting.png": (white, np.repeat(np.arange(256)[::-1], 3).tolist()),
    }.items():
        (picture := Image.fromarray(data.astype("u1"))).putpalette(colours)
        picture.save(folder / name)
    tifffile.imwrite(folder / "array.tif", DISC)
    tifffile.imwrite(folder / "white-is-zero.tif", white, photometric="miniswhite")
    tifffile.imwrite(folder / "truly-inverted.tif", ~white, photometric="miniswhite")
    write_dicom(folder / "header-copied.dcm", DISC.astype("u2"), "MONOCHROME1")
    np.save(folder / "nan.npy", np.where(DISC, 1, np.nan))
    return sorted(folder.iterdir())


def test_a_drawing_is_the_same_mask_in_any_colours_and_polarity(tmp_path):
    wrong = [path.name for path in pictures(tmp_path) if not np.array_equal(read_mask(path).data, DISC)]
    assert wrong == []


def test_plain_masks_stand_for_a_label_only_where_their_whole_folder_is_plain(tmp_path):
    for name in "ab":
        save(tmp_path / "truth" / f"{name}.nii", LABELS)
        save(tmp_path / "plain" / f"{name}.nii", (LABELS == 2).astype("u1"))
    save(tmp_path / "classes" / "a.nii", (LABELS == 2).astype("u1"))
    save(tmp_path / "classes" / "b.nii", LABELS)
    dices = [
        [row["dice"] for row in engine.score(tmp_path / "truth", tmp_path / name, label=2)["cases"]]
        for name in ("plain", "classes")
    ]
    assert dices == [[1, 1], [0, 1]]
    save(tmp_path / "classes" / "a.nii", 255 * (LABELS == 2).astype("u1"))
    with pytest.raises(engine.InputError, match="cannot be told"):
        engine.score(tmp_path / "truth", tmp_path / "classes", label=2)
    with pytest.raises(engine.InputError, match=r"no such label as '3'.*labels 1, 2"):
        engine.score(tmp_path / "truth", tmp_path / "classes", label=3)


@pytest.mark.parametrize("origin", [ORIGIN, (0, 0, 0)])
def test_a_header_that_a_writer_gave_by_default_is_not_believed(tmp_path, origin):
    mask = (LABELS == 1).astype("u1")
    truth = save(tmp_path / "truth.nii", mask, origin=origin)
    nibabel.save(nibabel.Nifti1Image(mask.T, np.eye(4)), tmp_path / "identity.nii")
    nibabel.save(nibabel.Nifti1Image(mask.T, np.diag([*SPACING, 1])), tmp_path / "diagonal.nii")
    for path in (
        tmp_path / "identity.nii",
        tmp_path / "diagonal.nii",
        save(tmp_path / "itk.mha", sitk.GetImageFromArray(mask)),
    ):
        assert (engine.score(truth, path)["dice"], engine.score(path, truth)["dice"]) == (1, 1), path.name
    nibabel.save(nibabel.Nifti1Image(mask, np.eye(4)), tmp_path / "transposed.nii")
    with pytest.raises(engine.InputError, match="another order"):
        engine.score(truth, tmp_path / "transposed.nii")
    with pytest.raises(engine.InputError, match="overlap by"):
        engine.score(save(tmp_path / "a.nii", mask), save(tmp_path / "b.nii", mask, origin=(13, 20, 30)))


def test_a_spacing_that_the_user_gives_takes_the_mask_along(tmp_path):
    image, mask = save(tmp_path / "image.nii", GREYS), (LABELS == 2).astype("u1")
    for each in (located(mask), located(mask)[8:13, 7:12, 3:7], located(mask, spacing=(2, 2, 2))):
        found = engine.features(image, save(tmp_path / "mask.mha", each), [2, 2, 2])
        assert (found["voxels"], found["features"]["mean_gray"]) == (100, 210)


def test_the_views_of_an_exam_in_one_series_are_cases_and_no_volume(tmp_path):
    for k, (side, view) in enumerate((side, view) for side in "LR" for view in ("CC", "MLO")):
        for folder, mask in (("t", DISC), ("p", DISC if k == 0 else np.roll(DISC, 25, 1))):
            write_dicom(
                tmp_path / folder / f"{side}{view}.dcm",
                mask.astype("u1"),
                bits=8,
                ImageLaterality=side,
                ViewPosition=view,
            )
    found = engine.score(tmp_path / "t", tmp_path / "p")
    assert (len(found["cases"]), found["dice"]) == (4, 0.25)
    with pytest.raises(engine.InputError, match="4 different views"):
        engine.read_image(tmp_path / "t")


def test_a_cohorts_mask_is_read_as_score_reads_it(tmp_path):
    image, task = save(tmp_path / "image.nii", GREYS), LesionRoi()
    plain = save(tmp_path / "plain.nii", (LABELS == 2).astype("u1"))
    flipped = save(tmp_path / "flipped.nii", sitk.DICOMOrient(located(LABELS), "RAS"))

    def truth(mask, **settings):
        return next(
            imported_samples(
                task, Subject(Files(of="images", **settings), "a", "g", image, mask, None), [engine.Trial()]
            )
        )["truth"].data

    assert truth(plain).any()
    assert np.array_equal(truth(flipped, label=2), truth(plain))
    assert np.array_equal(truth(slicer_file(tmp_path / "a.seg.nrrd")[0], label="tumour"), truth(plain))
    with pytest.raises(engine.InputError, match="labels 1, 2"):
        truth(flipped)


def test_black_on_white_and_segments_of_other_names_or_numbers_are_refused(tmp_path):
    Image.fromarray(255 * (~DISC).astype("u1")).save(tmp_path / "ink.png")
    with pytest.raises(engine.InputError, match="black on a white ground"):
        read_mask(tmp_path / "ink.png")
    sources, masks = series(tmp_path / "ct"), np.stack([LABELS == 1, LABELS == 2], axis=-1).astype(np.uint8)
    first = write_segmentation(tmp_path / "a.dcm", sources, masks, ["Cyst", "Mass"])
    second = write_segmentation(tmp_path / "b.dcm", sources, masks[..., ::-1].copy(), ["Mass", "Cyst"])
    assert engine.score(first, second, label="mass")["dice"] == 1
    with pytest.raises(engine.InputError, match="by its name"):
        engine.score(first, second, label=1)
    with pytest.raises(engine.InputError, match="no such label as 'mass'"):
        engine.score(first, write_segmentation(tmp_path / "c.dcm", sources, masks[..., :1], ["Cyst"]), label="mass")


def test_a_cohorts_image_that_holds_nan_is_refused_and_not_blanked(tmp_path):
    image = save(tmp_path / "image.nii", np.where(GREYS > 10, GREYS, np.nan).astype("f4"))
    mask = save(tmp_path / "mask.nii", (LABELS == 2).astype("u1"))
    with pytest.raises(engine.InputError, match="holds NaN"):
        next(imported_samples(LesionRoi(), Subject(Files(of="images"), "a", "g", image, mask, None), [engine.Trial()]))
