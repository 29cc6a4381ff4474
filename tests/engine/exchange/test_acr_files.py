import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from deepvct import engine
from deepvct.engine.errors import InputError
from deepvct.engine.exchange.acr import add_reading, scored_view
from deepvct.engine.formats.images import read_grey
from deepvct.engine.phantoms.acr import load_layout
from deepvct.engine.tasks.base import CaseFiles
from dicoms import PLANTED, write_dicom
from studies import acr_image, small, stored_acr_model
from trials import deepvct

NAMES, DIGITAL_NAMES = (list(load_layout(name).target_names) for name in ("acr-1999", "acr-digital"))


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


def test_readings_of_images_that_share_a_name_are_all_kept(study_run, tmp_path):
    for room in ("one", "two"):
        (tmp_path / "site" / room).mkdir(parents=True)
        write_phantom(tmp_path / "site" / room / "view.dcm")
    engine.acr(tmp_path / "site", model := study_run("acr").folder, tmp_path / "out")
    for number in (0, 1):
        add_reading(tmp_path / "out", number, [number] * 16)
    again = engine.acr(tmp_path / "site", model, scores=tmp_path / "out" / "readers.csv")
    assert [(row["verdict"], row["scored_by"]) for row in again["images"]] == [("fail", "reader"), ("pass", "reader")]
    (tmp_path / "bare.csv").write_text(f"file,{','.join(NAMES)}\nview{',1' * 16}\n")
    with pytest.raises(InputError, match=r"fits more than one\. Write it like one/view\.dcm"):
        engine.acr(tmp_path / "site", model, scores=tmp_path / "bare.csv")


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


def write_table(path, names, case="a"):
    pd.DataFrame([[case, *[1] * len(names)]], columns=["file", *names]).to_csv(path, index=False)
    return path


def test_a_digital_model_scores_18_objects_and_names_the_other_phantom(tmp_path):
    (site := tmp_path / "site").mkdir()
    np.save(site / "a.npy", acr_image(140, "acr-digital"))
    np.save(site / "b.npy", acr_image(140))
    results = engine.acr(site, stored_acr_model(tmp_path, "acr-digital"), out := tmp_path / "out", device="cpu")
    digital, other = results["images"]
    assert (results["phantom"], len(digital["scores"]), 0 < digital["cnr"] < digital["snr"]) == (
        "acr-digital",
        18,
        True,
    )
    assert (other["verdict"], other["scores"]) == ("no-phantom", None)
    assert re.search(r"shows the ACR phantom of 1999, .* template acr\.", other["reason"])
    with pytest.raises(InputError, match="18 scores"):
        add_reading(out, 0, [1] * 16)
    reading = [1, 1, 0.5, 0, 0, 0, *[1, 1, 1, 0, 0, 0], *[1, 1, 0, 0, 0, 1]]
    read = add_reading(out, 0, reading)["images"][0]
    assert [read[name] for name in ("verdict", "fibre", "specks", "mass")] == ["pass", 2.5, 3, 2]
    for table in ("scores.csv", "readers.csv"):
        assert pd.read_csv(out / table).loc[0, DIGITAL_NAMES].tolist() == reading
    assert all(words in (out / "sheet.html").read_text(encoding="utf-8") for words in ("Fibre (2)", "the cavity's"))
    view = scored_view(out, 0, reading, 17)
    assert (view.grey.grid.size_mm[1:].round().tolist(), ndimage.label(view.overlay.data)[1]) == ([74, 134], 18)


def test_a_released_model_gives_the_digital_phantom_no_verdict_even_with_a_readers_scores(tmp_path):
    np.save(tmp_path / "a.npy", acr_image(140, "acr-digital"))
    model, table = stored_acr_model(tmp_path, "acr-1999"), write_table(tmp_path / "read.csv", NAMES)
    (row,) = engine.acr(tmp_path / "a.npy", model, scores=table, device="cpu")["images"]
    assert (row["verdict"], "template acr-digital" in row["reason"]) == ("no-phantom", True)


@pytest.mark.parametrize(
    ("template", "phantom", "names", "message"),
    [
        ("acr", "acr-1999", DIGITAL_NAMES, "18 objects of the ACR digital .* template acr-digital"),
        ("acr-digital", "acr-digital", NAMES, "16 objects of the ACR phantom of 1999.* template acr"),
    ],
)
def test_a_table_of_the_other_phantoms_scores_is_refused(template, phantom, names, message, tmp_path):
    table = write_table(tmp_path / "read.csv", names)
    with pytest.raises(InputError, match=message):
        engine.acr(tmp_path / "a.npy", stored_acr_model(tmp_path, phantom), scores=table, device="cpu")
    with pytest.raises(InputError, match=message):
        engine.plan(small(template, {"task.scores": str(table)}), device="cpu")


def test_a_trial_refuses_a_model_or_an_image_of_the_other_phantom(tmp_path):
    saved = {"models": {"old": {"kind": "trained", "path": str(stored_acr_model(tmp_path, "acr-1999"))}}}
    with pytest.raises(InputError, match="phantom with 16 objects"):
        engine.plan(small("acr-digital", saved), device="cpu")
    np.save(tmp_path / "a.npy", acr_image(140))
    with pytest.raises(InputError, match=r"set task\.phantom to acr-1999"):
        small("acr-digital").task.import_case(CaseFiles(read_grey(tmp_path / "a.npy")), engine.Reconstruction())


@pytest.mark.full
def test_a_digital_runs_export_is_scored_by_its_own_model(study_run, tmp_path):
    run = study_run("acr-digital")
    assert run.summary.query("metric == 'binary_auc'")["value"].notna().sum() == 2
    engine.export(run, "dicom", tmp_path / "out", ["test-0000"], device="cpu")
    (row,) = engine.acr(tmp_path / "out", run.folder, device="cpu")["images"]
    measures = run.cohort.set_index("case").loc["test-0000"]
    assert (len(row["scores"]), row["cnr"]) == (18, pytest.approx(measures["cnr"], rel=0.02))
