"""The commands that work on a lab's own files."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from deepvct import engine
from deepvct.engine import console
from deepvct.engine.errors import InputError
from deepvct.engine.options import AllowCode, Changes, DeviceName, Json, SpacingText, parse_spacing

NewFile = Annotated[Path, typer.Option(help="A new file: .nii.gz, .nii, .mha, .nrrd, .tif or .npy.")]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        "--label", help="In a mask of several labels, segments or layers: a number or a name. Repeat to join."
    ),
]
Patient = Annotated[
    str | None, typer.Option(help="The table's column of patients, if it has no usual name; none if each row is one.")
]


def info(
    file: Annotated[Path, typer.Argument(help="An image, or a folder of planes or of one DICOM series.")],
    spacing: SpacingText = None,
    as_json: Json = False,
) -> None:
    """Describe an image: its shape, spacing, orientation and values."""
    console.show(engine.describe(file, parse_spacing(spacing)), as_json)


def reconstruct(
    projections: Annotated[Path, typer.Argument(help="What simulate wrote, DICOM, or a stack or folder of views.")],
    out: NewFile,
    system: Annotated[str | None, typer.Option(help="A preset or a system file, for what the headers lack.")] = None,
    geometry: Annotated[str, typer.Option(help="Which decides where they differ: headers or system.")] = "headers",
    thickness_mm: Annotated[float | None, typer.Option(help="Of the breast, if the headers lack it.")] = None,
    spacing_mm: Annotated[float | None, typer.Option(help="The side of a detector pixel.")] = None,
    flat: Annotated[str | None, typer.Option(help="The counts with no object: a file, or a number.")] = None,
    values: Annotated[str, typer.Option(help="counts, line-integrals, or auto to tell by their size.")] = "auto",
    focus: Annotated[
        str, typer.Option(help="If the geometry is out of focus: check refuses, choose mends it, ignore goes on.")
    ] = "check",
    plane_spacing_mm: Annotated[float | None, typer.Option(help="By default, 1.")] = None,
    method: Annotated[str | None, typer.Option(help="fbp (the default), backprojection or iterative.")] = None,
    changes: Changes = None,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Reconstruct your own projections."""
    from deepvct.engine.trial.files import parse_changes

    named = {"plane_spacing_mm": plane_spacing_mm, "method": method}
    settings = {key: value for key, value in named.items() if value is not None}
    settings |= {key.removeprefix("reconstruction."): value for key, value in parse_changes(changes or []).items()}
    options = (thickness_mm, flat, values, geometry, spacing_mm, device, focus)
    console.show(engine.reconstruct_files(projections, out, system, settings, *options), as_json)


def predict(
    model: Annotated[Path, typer.Argument(help="A model's folder, or a run for its best model.")],
    image: Annotated[Path, typer.Argument(help="A reconstructed volume, a projection, or slices.")],
    out: NewFile,
    probability: Annotated[Path | None, typer.Option(help="Also write the probability, to this file.")] = None,
    outline: Annotated[Path | None, typer.Option(help="A mask of the breast. By default it is estimated.")] = None,
    label: Labels = None,
    spacing: SpacingText = None,
    extrapolate: Annotated[
        bool, typer.Option("--extrapolate", help="Go on with an image unlike the training cases, and mark the output.")
    ] = False,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Apply a trained model to your own image: its dense tissue, its risk map or its tumours."""
    options = (parse_spacing(spacing), device, extrapolate, label or None)
    result = engine.predict(model, image, out, probability, outline, *options)
    console.show(result, as_json)


def score(
    truth: Annotated[Path, typer.Argument(help="A mask, a folder of masks, or a run.")],
    prediction: Annotated[
        Path, typer.Argument(help="A mask or probabilities, or a folder of them. For a run, also a table or a model.")
    ],
    versus: Annotated[Path | None, typer.Option(help="Another folder of predictions, to compare with.")] = None,
    outline: Annotated[Path | None, typer.Option(help="Score only inside this mask, or these.")] = None,
    label: Labels = None,
    threshold: Annotated[float, typer.Option(help="For probabilities.")] = 0.5,
    fn_weight: Annotated[float, typer.Option(help="Tversky's; false positives have the rest of 1.")] = 0.88,
    table: Annotated[Path | None, typer.Option(help="A table with the column case, and perhaps patient.")] = None,
    by: Annotated[str | None, typer.Option(help="A column of that table to split Dice by.")] = None,
    patient: Patient = None,
    name: Annotated[str | None, typer.Option(help="For a run: the new model's name.")] = None,
    target: Annotated[str | None, typer.Option(help="For a detection run: mass or calcifications.")] = None,
    allow_code: AllowCode = False,
    as_json: Json = False,
) -> None:
    """Score masks against their truth; or add predictions, densities or a model to a run."""
    from deepvct.engine.results.run import is_run

    options = (versus, outline, label or None, threshold, fn_weight, table, by, patient)
    if not truth.exists():
        raise InputError(f"There is no run, folder or file {truth}. Check the path.")
    if not is_run(truth) and (name or target or allow_code):
        raise InputError(f"--name, --target and --allow-code apply only to a run, and {truth} is none. Leave them out.")
    if not is_run(truth):
        result = engine.score(truth, prediction, *options)
        console.show(result, True) if as_json else console.show_scores(result)
    elif options != (None, None, label or None, 0.5, 0.88, None, None, None):
        raise InputError(
            "A run scores a model as its trial says. Leave the options out, or set them in the trial file."
        )
    else:
        with console.progress_bars() as listener:
            run = engine.add_model(
                truth, prediction, name, listener=listener, allow_code=allow_code, label=label or None, target=target
            )
        console.show_run(run, as_json)


def roc(
    table: Annotated[Path, typer.Argument(help="A CSV or .xlsx file with a row for each case.")],
    truth: Annotated[str, typer.Option(help="The column of classes.")],
    score: Annotated[list[str], typer.Option(help="A column of scores. Give two or more to compare them.")],
    positive: Annotated[str | None, typer.Option(help="The positive class, unless it is 1, yes or the like.")] = None,
    patient: Patient = None,
    as_json: Json = False,
) -> None:
    """Find each score's AUC, with DeLong's interval and paired test."""
    console.show(engine.roc(table, truth, score, positive, patient), as_json)


def export(
    run: Annotated[Path, typer.Argument(help="A run's folder, or one that simulate wrote.")],
    format: Annotated[str, typer.Option(help="nifti, dicom, tiff or nnunet.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    case: Annotated[list[str] | None, typer.Option(help="A case or a split, such as test. By default all.")] = None,
    arm: Annotated[str | None, typer.Option(help="One arm. By default each, in a folder of its own.")] = None,
    resolution: Annotated[str, typer.Option(help="training, or full for the detector's pixels.")] = "training",
    blind: Annotated[
        bool,
        typer.Option("--blind", help="No truth, and names that say nothing. By default validation and test cases."),
    ] = False,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Write cases for other programs, with their truth or blind."""
    with console.progress_bars() as listener:
        written = engine.export(run, format, out, case or (), arm, resolution, device, listener, blind)
    console.show(written, as_json)


def features(
    image: Annotated[Path, typer.Argument(help="A plane or a volume.")],
    mask: Annotated[Path, typer.Argument(help="Above 0 in the lesion. It may be cropped, or on other voxels.")],
    label: Labels = None,
    spacing: SpacingText = None,
    as_json: Json = False,
) -> None:
    """Find a lesion's 23 features of grey, shape, margin, texture and curvature."""
    console.show(engine.features(image, mask, parse_spacing(spacing), label or None), as_json)


def segment(
    image: Annotated[Path, typer.Argument(help="A plane or a volume.")],
    seed: Annotated[
        str, typer.Option(help="A voxel in the lesion: its indices in the array's order, such as 40,52,61.")
    ],
    out: NewFile,
    weight: Annotated[str, typer.Option(help="gaussian, cube or cone.")] = "gaussian",
    width_mm: Annotated[float, typer.Option(help="Of the gaussian or the cube.")] = 7.0,
    spacing: SpacingText = None,
    as_json: Json = False,
) -> None:
    """Segment a lesion from a seed point, by the radial gradient index."""
    indices = seed.replace(",", " ").split()
    if not all(each.removeprefix("-").isdecimal() for each in indices):
        raise InputError(f"--seed is '{seed}', but needs whole numbers. Write it like 40,52,61.")
    console.show(engine.segment(image, list(map(int, indices)), out, weight, width_mm, parse_spacing(spacing)), as_json)


def acr(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Images of an ACR phantom, or folders.")],
    model: Annotated[Path, typer.Option(help="A run of acr or acr-digital, or a model's folder in it.")],
    out: Annotated[
        Path | None, typer.Option(help="An empty folder for the CSV and the sheet. By default a new one.")
    ] = None,
    scores: Annotated[Path | None, typer.Option(help="A table of readers' scores, to check the model by.")] = None,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Score images of the model's ACR phantom: pass, fail, or needs a reader."""
    out = out or next(path for number in count(1) if not (path := Path(f"acr-scores-{number}")).exists())
    with console.progress_bars() as listener:
        result = engine.acr(images, model, out, scores, device, listener) | {"folder": str(out)}
    console.show(result, True) if as_json else console.show_scores(result)


COMMANDS = (info, reconstruct, predict, score, roc, export, features, segment, acr)
