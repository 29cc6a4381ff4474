import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile

from deepvct import engine
from deepvct.engine.errors import InputError
from deepvct.engine.exchange.acr import add_reading
from deepvct.engine.phantoms.acr import layout
from dicoms import PLANTED, write_dicom
from studies import acr_image
from trials import deepvct

NAMES = [each.name for each in layout().targets]


def write_phantom(path):
    stored = np.rint(acr_image(140) * 14_000 / acr_image(140).max()).astype(np.uint16)
    metadata = {"ImagerPixelSpacing": [0.07, 0.07], "StationName": "=1+1<script>", "AcquisitionDate": "20260302"}
    return write_dicom(path, stored, "MONOCHROME1", 14, KVP=29, ExposureInuAs=63_500, **metadata)


def test_a_batch_is_scored_and_what_is_no_whole_phantom_never_passes_or_fails(study_run, shared_data, tmp_path):
    write_phantom((folder := tmp_path / "site") / "good.dcm")
    tifffile.imwrite(folder / "blank.tif", np.full((1500, 1500), 100, np.uint16))
    tifffile.imwrite(folder / "cut.tif", acr_image(140)[: len(acr_image(140)) * 3 // 5])
    tifffile.imwrite(
        folder / "noisy.tif", acr_image(140) * np.random.default_rng(0).normal(1, 0.2, acr_image(140).shape)
    )
    (folder / "broken.png").write_bytes(b"no picture")
    for path in (*(shared_data / "images").iterdir(), *(shared_data / "dicom").glob("film_mammogram*")):
        shutil.copy(path, folder)
    done = deepvct("acr", folder, "--model", study_run("acr").folder, "--out", tmp_path / "out", "--json")
    assert "no accreditation result" in json.loads(done.stdout)["remarks"][0], done.stderr
    table = pd.read_csv(tmp_path / "out" / "scores.csv")
    table.index = table["file"].str.extract(r"(\w+)\.\w+$")[0]
    assert set(table.drop(["good", "broken"])["verdict"]) <= {"no-phantom", "needs-reader"}
    assert (len(table), table.loc["broken", "verdict"]) == (len(list(folder.iterdir())), "unreadable")
    good = table.loc["good"]
    assert (good["date"], good["unit"], good[NAMES].isin([0, 0.5, 1]).all()) == ("2026-03-02", "'=1+1<script>", True)
    assert (good["kvp"], good["mas"]) == (29, 63.5)
    assert 0 < good["cnr"] < good["snr"]
    sheet = (tmp_path / "out" / "sheet.html").read_text(encoding="utf-8")
    assert not any(each in sheet for each in ("<script>", *PLANTED))


def test_a_readers_scores_decide_their_image_from_a_file_or_afterwards(study_run, tmp_path):
    image, model = write_phantom(tmp_path / "a.dcm"), study_run("acr").folder
    (table := tmp_path / "read.csv").write_text(
        f"Site scores\n\nFile;{';'.join(NAMES).upper()}\na.dcm;{';'.join(['0,5'] * 16)}\n"
    )
    found = engine.acr(image, model, tmp_path / "out", table)
    assert (found["images"][0]["verdict"], found["images"][0]["scored_by"], found["agreement"]["images"]) == (
        "fail",
        "reader",
        1,
    )
    assert add_reading(tmp_path / "out", 0, [1] * 16)["counts"]["pass"] == 1
    assert engine.acr(image, model, scores=tmp_path / "out" / "readers.csv")["counts"]["pass"] == 1
    table.write_text(table.read_text().replace("0,5", "2", 1))
    with pytest.raises(InputError, match="line 4"):
        engine.acr(image, model, scores=table)


def test_a_readers_scores_replace_the_observers_in_a_trial(study_run, tmp_path):
    folder = shutil.copytree(study_run("acr").folder, tmp_path / "run")
    pd.DataFrame([[f"test-000{k}", *[0] * 16] for k in range(3)], columns=["case", *NAMES]).to_csv(
        tmp_path / "s.csv", index=False
    )
    changes = {"task.scores": str(tmp_path / "s.csv"), "models": {"prior": {"kind": "exposure-prior"}}}
    run = engine.run(engine.load_trial(folder / "trial.yaml", changes=changes), folder, 1, "cpu")
    assert (set(run.cases["truth"]), run.findings["answer"]) == (
        {"fail"},
        ["Every figure is agreement with the readers."],
    )
