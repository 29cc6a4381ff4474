"""Scoring a site's own images of an ACR phantom."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepvct.engine.analysis import acr_scoring as rules
from deepvct.engine.analysis.acr_finding import identify_phantom
from deepvct.engine.analysis.significance import clopper_pearson
from deepvct.engine.errors import InputError, explain
from deepvct.engine.exchange.model_choice import best_model
from deepvct.engine.formats import dicom_frames as dicom
from deepvct.engine.formats.bundles import read_bundle, write_bundle
from deepvct.engine.formats.files import read_json, require_empty, write_json
from deepvct.engine.formats.images import in_order, is_image, read_grey
from deepvct.engine.formats.layers import Layers
from deepvct.engine.formats.ledger import publishing
from deepvct.engine.formats.names import stem_of
from deepvct.engine.formats.pages import write_html
from deepvct.engine.formats.tables import write_table
from deepvct.engine.kernels.device import choose_device
from deepvct.engine.phantoms.acr import Layout, load_layout
from deepvct.engine.progress import Listener, Progress, ignore
from deepvct.engine.results.trained import TrainedModel
from deepvct.engine.tasks.acr.findings import UNCHECKED
from deepvct.engine.tasks.acr.images import as_sample, boxes_view
from deepvct.engine.tasks.acr.readings import read_scores, write_scores
from deepvct.engine.tasks.acr.settings import AcrSettings
from deepvct.engine.tasks.findings import View

VERDICTS = ("pass", "fail", "needs-reader", "no-phantom", "unreadable")
_PICTURE_MM, _MOST_PICTURES = 0.12, 60
_PICTURE_INCHES, _CAPTION_INCHES = 3.6, 1.0


def acr(
    images: str | Path | Sequence[str | Path],
    model: str | Path,
    out: str | Path | None = None,
    scores: str | Path | None = None,
    device: str = "auto",
    listener: Listener = ignore,
) -> dict[str, Any]:
    """Score images of an ACR phantom. A file that cannot be read stops nothing.

    Parameters
    ----------
    images
        Files, and folders, which are searched with those in them.
    model
        An acr run, or one of its models' folders. Its card says which phantom it scores. An image of the other phantom
        is ``no-phantom``, with a ``reason`` that says so.
    out
        An empty folder, for scores.csv and the printable sheet.html.
    scores
        A table of readers' scores. They decide their images, and the model's agreement with them is reported.
    device, listener
        As for `run`.

    Returns
    -------
    dict
        ``images`` has a row for each file, with its ``verdict`` (one of `VERDICTS`), its ``scores`` of 0, 0.5 or 1 for
        the phantom's 16 or 18 objects, ``snr`` and ``cnr``. ``counts`` has the number of each verdict, and ``phantom``
        the phantom's name. With readers' scores there is ``agreement``.
    """
    if out:
        require_empty(Path(out))
    trained = TrainedModel.load(folder := best_model(Path(model)))
    if not isinstance(task := trained.task, AcrSettings) or not trained.card.model.READS_IMAGES:
        raise InputError(
            f"{folder} holds no network that scores ACR images. Choose a run of the template acr or acr-digital."
        )
    layout = task.layout
    paths = [file for path in ([images] if isinstance(images, str | Path) else images) for file in _files(Path(path))]
    if not paths:
        raise InputError("No image was found there. Name image files, or a folder that holds some.")
    names, predict = _names_in_tables(paths), trained.sample_predictor(choose_device(device).kind)
    read, unused = read_scores(scores, layout, names) if scores else ({}, [])
    rows: list[dict[str, Any]] = []

    def pictures() -> Iterator[tuple[str, Layers]]:
        progress = Progress(listener, "Scoring", len(paths))
        for path, name in zip(paths, names, strict=True):
            row, sample = _score(path, layout, predict)
            rows.append(with_reader(row, layout, read.get(name) if sample else None))
            if sample:
                yield str(len(rows) - 1), Layers({"image": sample["image"]}, {})
            progress.advance()

    write_bundle(Path(out) / "pictures.npz", pictures()) if out else sum(1 for _ in pictures())
    remarks = [] if trained.card.operating_point["read_images"] else [UNCHECKED]
    remarks += unused
    results = _summed(rows) | {"phantom": layout.name, "model": str(folder), "remarks": remarks}
    if out:
        write_results(Path(out), results)
    return results


def add_reading(folder: str | Path, number: int, scores: list[float]) -> dict[str, Any]:
    """Give one image of a scored folder a reader's scores. readers.csv collects them, for checks and training."""
    folder = Path(folder)
    results = read_json(folder / "acr.json")
    layout, row = _layout_of(results), results["images"][number]
    if len(scores) != len(layout.targets) or set(scores) - {0, 0.5, 1} or not row["model_scores"]:
        raise InputError(
            f"A reading is {len(layout.targets)} scores of 0, 0.5 or 1, for an image that holds the {layout.title}. "
            "Change it."
        )
    results["images"][number] = with_reader(row, layout, scores)
    return write_results(folder, results | _summed(results["images"]))


def scored_view(folder: Path, number: int, scores: list[float], marked: int) -> View:
    """Return one image of a folder that `acr` wrote, with its objects boxed by score and one of them marked."""
    layout = _layout_of(read_json(folder / "acr.json"))
    return boxes_view(read_bundle(folder / "pictures.npz")[str(number)], layout, scores, "", marked)


def _layout_of(results: Mapping[str, Any]) -> Layout:
    """Results that name no phantom were written when there was only that of 1999."""
    return load_layout(results.get("phantom", "acr-1999"))


def _summed(rows: list[dict[str, Any]]) -> dict[str, Any]:
    summary = {
        "images": rows,
        "counts": {verdict: sum(row["verdict"] == verdict for row in rows) for verdict in VERDICTS},
    }
    return summary | ({"agreement": _agreement(rows)} if any(row["scored_by"] == "reader" for row in rows) else {})


def with_reader(row: dict[str, Any], layout: Layout, scores: list[float] | None) -> dict[str, Any]:
    """Return an image's row, with its verdict decided by a reader's scores if there are any."""
    final_scores = scores or row["model_scores"]
    counted = (
        dict(zip(layout.needed, rules.totals(np.array(final_scores), layout).tolist(), strict=True))
        if final_scores
        else dict.fromkeys(layout.needed)
    )
    verdict = ("pass" if rules.margin(np.array(scores), layout) >= 0 else "fail") if scores else row["model_verdict"]
    return row | {
        "verdict": verdict,
        "scored_by": "reader" if scores else "model" if final_scores else None,
        **counted,
        "scores": final_scores,
    }


def write_results(out: Path, results: dict[str, Any]) -> dict[str, Any]:
    """Returns what acr.json then holds."""
    with publishing(out) as staging:
        return _write_results(staging, read_bundle(out / "pictures.npz"), results)


def _write_results(out: Path, pictures: Mapping[str, Layers], results: dict[str, Any]) -> dict[str, Any]:
    from deepvct.engine.report.views import views_figure

    layout = _layout_of(results)
    rows, names = results["images"], list(layout.target_names)
    write_json(out / "acr.json", results := results | {"targets": names})
    table = pd.DataFrame(rows).drop(columns=["scores", "model_scores"])
    table[names] = [row["scores"] or [np.nan] * len(names) for row in rows]
    write_table(out / "scores.csv", table)
    files = _names_in_tables([Path(row["file"]) for row in rows])
    if read := {file: row["scores"] for file, row in zip(files, rows, strict=True) if row["scored_by"] == "reader"}:
        write_scores(out / "readers.csv", layout, read)
    numbered_pictures = list(pictures.items())
    first = sorted(numbered_pictures, key=lambda pair: rows[int(pair[0])]["verdict"] == "pass")[:_MOST_PICTURES]
    aspect = layout.wax_mm[1] / layout.wax_mm[0]

    def figures() -> Iterator[Any]:
        for number, sample in first:
            row = rows[int(number)]
            title = f"{Path(row['file']).name}: {row['verdict']}"
            figure = views_figure([boxes_view(sample, layout, row["scores"], title)])
            figure.set_size_inches(_PICTURE_INCHES * aspect, _PICTURE_INCHES + _CAPTION_INCHES)
            yield figure

    page = Path(__file__).with_name("acr.html.j2")
    write_html(
        out / "sheet.html",
        page,
        **results,
        layout=layout,
        pictures_in_a_row=round(3 / aspect),
        figures=figures(),
        left_out=len(numbered_pictures) - len(first),
    )
    return results


def _names_in_tables(paths: Sequence[Path]) -> list[str]:
    """Return each file's name. Files that share one get their paths within the folder that holds them all."""
    stems, whole = Counter(stem_of(path.name).casefold() for path in paths), [path.absolute() for path in paths]
    common = os.path.commonpath([path.parent for path in whole])
    return [
        path.relative_to(common).as_posix() if stems[stem_of(path.name).casefold()] > 1 else path.name for path in whole
    ]


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for entry in in_order(path):
        if (entry.is_dir() and not entry.is_symlink()) or (entry.is_file() and is_image(entry)):
            yield from _files(entry)


def _score(path: Path, layout: Layout, predict: Callable[[Layers], Layers]) -> tuple[dict[str, Any], Layers | None]:
    row: dict[str, Any] = {
        "file": str(path),
        "verdict": None,
        "reason": "",
        "date": None,
        "unit": None,
        "kvp": None,
        "mas": None,
    }
    row |= {"snr": None, "cnr": None, "model_verdict": "no-phantom", "model_scores": None}
    try:
        image = read_grey(path)
        insert = identify_phantom(image.planes[0], layout, image.spacing_mm[-1]) if len(image.planes) == 1 else None
        if insert is None:
            return row | {"reason": "It is no single image that holds a whole wax insert with its frame."}, None
        if (shown := insert.layout) is not layout:
            cause = f"It shows the {shown.title}, but the model scores the {layout.title}."
            return row | {"reason": f"{cause} Score it with a run of the template {shown.data['template']}."}, None
        stored, day, unit = _header(path)
        sample = as_sample(image.planes[0], insert, image.spacing_mm[-1], stored, _PICTURE_MM)
    except Exception as error:  # Whatever one file does, the others are scored.
        return row | {"model_verdict": "unreadable", "reason": explain(error)[0]}, None
    technique = {name: image.metadata.get(name) for name in ("kvp", "mas")}
    sample = Layers(sample, sample.metadata | {"measures": sample.metadata["measures"] | technique})
    said = predict(sample).metadata
    row |= {"date": day, "unit": unit, **sample.metadata["measures"], "reason": said["reason"]}
    return row | {"model_verdict": said["verdict"], "model_scores": said["scores"]}, sample


def _header(path: Path) -> tuple[np.ndarray | None, str, str]:
    """A DICOM file's stored values, day and unit. Other files give a day by their name or age, and their folder."""
    stored, day, unit = None, path.name, path.absolute().parent.name
    if dicom.is_dicom(path):
        with dicom.reading(path):
            frames = dicom.read_frames([path], path)[0]
            stored, header = dicom.read_values(frames, invert=False)[0][0], frames[0].header
            day = str(header.get("AcquisitionDate") or header.get("StudyDate") or day)
            unit = str(header.get("StationName") or header.get("DeviceSerialNumber") or unit)
    with contextlib.suppress(ValueError):
        if written := re.search(r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)", day):
            return stored, date(*map(int, written.groups())).isoformat(), unit
    return stored, date.fromtimestamp(path.stat().st_mtime).isoformat(), unit


def _agreement(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    read = [row for row in rows if row["scored_by"] == "reader"]
    decided = [row for row in read if row["model_verdict"] != "needs-reader"]
    alike = np.array([np.equal(row["scores"], row["model_scores"]) for row in read])
    shares = {
        "filtered_fraction": clopper_pearson(len(decided), len(read)),
        "filter_agreement": clopper_pearson(
            sum(row["verdict"] == row["model_verdict"] for row in decided), len(decided)
        ),
    }
    plain = {name: estimate._asdict() if estimate.n else None for name, estimate in shares.items()}
    return plain | {"images": len(read), "object_accuracy": float(alike.mean()) if read else None}
