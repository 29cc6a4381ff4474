import csv
import json

import numpy as np
import pytest
import SimpleITK as sitk

from deepvct import engine
from trials import deepvct

MARKERS = ["wfns", "s100b", "ndka"]


def table(tmp_path, text):
    (path := tmp_path / "scores.csv").write_text(text, encoding="utf-8")
    return path


def save(path, data, origin=(3, -4, 5), spacing=(0.5, 0.7, 2), direction=None):
    image = sitk.GetImageFromArray(data)
    image.SetOrigin(np.array(origin, float))
    image.SetSpacing(spacing)
    image.SetDirection(direction or image.GetDirection())
    path.parent.mkdir(exist_ok=True)
    sitk.WriteImage(image, path)
    return path


def boxes(shift=2):
    """Of 4 x 4 x 8 voxels each, in 10 x 12 x 20."""
    truth = np.zeros((10, 12, 20), np.uint8)
    truth[2:6, 3:7, 4:12] = 1
    return truth, np.roll(truth, shift, axis=2)


def test_aucs_intervals_and_tests_equal_procs(shared_data):
    found = engine.roc(shared_data / "statistics/asah.csv", "outcome", MARKERS, "Poor")
    pairs = {frozenset((each["first"], each["second"])): each for each in found["comparisons"]}
    keys = {"auc": "auc", "delong_ci95_low": "ci_low", "delong_ci95_high": "ci_high", "delong_var": "variance"}
    checked = 0
    for row in csv.DictReader((shared_data / "statistics/asah_expected.csv").read_text().splitlines()):
        name, markers, value = row["statistic"], row["marker"].split("-"), float(row["value"])
        if name in keys:
            assert found["scores"][markers[0]][keys[name]] == pytest.approx(value, rel=1e-9)
        elif name.startswith("paired") and not name.endswith("z"):
            pair = pairs[frozenset(markers)]
            limits = [pair["ci_low"], pair["ci_high"]]
            limits = limits if pair["first"] == markers[0] else [-limits[1], -limits[0]]
            assert {"p": pair["p_value"], "low": limits[0], "high": limits[1]}[name.split("_")[-1]] == pytest.approx(
                value
            )
        else:
            continue
        checked += 1
    assert checked == 17


def test_a_table_as_spreadsheets_save_it_gives_the_same_and_counts_what_is_missing(shared_data, tmp_path):
    clean = shared_data / "statistics/asah.csv"
    body = (
        clean.read_text().replace(",", ";").replace(".", ",").replace("Poor", "POOR", 5).replace("outcome", "Outcome")
    )
    saved = table(tmp_path, f"\ufeffStudy of 2024;;;\r\n\r\n{body};;;\nGood;;0,1;2\n#N/A;1;0,2;3\nPoor;2;NA;1\n")
    done = deepvct(
        "roc", saved, "--truth", "outcome", "--score", "wfns", "--score", "s100b", "--positive", "poor", "--json"
    )
    found, wanted = json.loads(done.stdout), engine.roc(clean, "outcome", MARKERS[:2], "Poor")
    assert (found["scores"], found["p_value"]) == (wanted["scores"], wanted["p_value"])
    assert (found["rows_missing"], found["positives"], found["negatives"]) == (3, 41, 72)


def test_perfect_tied_and_one_class_tables_are_defined_or_undefined(tmp_path):
    found = engine.roc(table(tmp_path, "y,a,b,c\n0,1,5,1\n0,2,5,2\n1,3,5,3\n1,4,5,4\n"), "y", ["a", "b", "c"])
    assert [(each["auc"], each["ci_low"]) for each in found["scores"].values()] == [(1, 1), (0.5, 0.5), (1, 1)]
    assert [each["verdict"] for each in found["comparisons"]] == ["undefined", "ns", "undefined"]
    done = deepvct("roc", table(tmp_path, "y,a\n1,0.2\n1,0.3\n"), "--truth", "y", "--score", "a")
    assert "auc: undefined" in done.stdout
    assert "one class only" in done.stdout


@pytest.mark.parametrize(
    ("text", "positive", "message"),
    [
        ("y,a\nGood,1\nPoor,2\n", None, "--positive"),
        ("y,a\n1,1\n2,2\n", None, "--positive"),
        ("y,a\nGood,1\nPoor,2\n", "Por", "Did you mean 'poor'"),
        ("y,a\n0,1\n1,high\n", None, "line 3"),
        ("y,a\nGood,1\nPoor,2\nFair,3\n", "Poor", "'fair' in 1"),
        ("y,b\n0,1\n", None, "no header line"),
    ],
)
def test_a_table_that_is_ambiguous_is_refused(tmp_path, text, positive, message):
    with pytest.raises(engine.InputError, match=message):
        engine.roc(table(tmp_path, text), "y", "a", positive)


def test_a_mask_scores_alike_as_255_cropped_flipped_or_with_rounded_directions(tmp_path):
    truth, called = boxes()
    known = save(tmp_path / "truth.nii.gz", truth)
    plain = engine.score(known, save(tmp_path / "plain.nii", called))
    assert (plain["dice"], plain["jaccard"], plain["tnr"]) == pytest.approx((0.75, 0.6, 1 - 32 / 2272))
    others = [
        save(tmp_path / "255.nrrd", called * 255),
        save(tmp_path / "cropped.mha", called[2:6, 3:7, 6:14], origin=(3 + 3, -4 + 2.1, 5 + 4)),
        save(
            tmp_path / "flipped.nii", called[..., ::-1], origin=(3 + 9.5, -4, 5), direction=(-1, 0, 0, 0, 1, 0, 0, 0, 1)
        ),
        save(tmp_path / "rounded.mha", called, direction=(1, 1e-5, 0, -1e-5, 1, 0, 0, 0, 1)),
        tmp_path / "columns.npy",
    ]
    np.save(others[-1], np.asfortranarray(called.astype(bool)))
    for path in others:
        assert engine.score(known, path) == plain, path.name
    cropped_truth = save(tmp_path / "box.nii", truth[2:6, 3:7, 4:12], origin=(3 + 2, -4 + 2.1, 5 + 4))
    assert engine.score(cropped_truth, tmp_path / "plain.nii") == plain


def test_probabilities_labels_outlines_and_empty_masks(tmp_path):
    truth, called = boxes()
    known = save(tmp_path / "truth.nii", truth)
    chances = save(tmp_path / "chances.nii", np.where(called, 0.5, 0.4999).astype(np.float32))
    assert [engine.score(known, chances, threshold=each)["dice"] for each in (0.5, 0.5001)] == [0.75, 0]
    labels = [save(tmp_path / f"labels-{k}.nii", 1 + each) for k, each in enumerate((truth, called))]
    assert engine.score(*labels, label=2)["dice"] == 0.75
    assert engine.score(known, chances, outline=known)["prevalence"] == 1
    with pytest.raises(engine.InputError, match="is no mask"):
        engine.score(*labels)
    empty = save(tmp_path / "empty.nii", 0 * truth)
    found = json.loads(deepvct("score", empty, empty, "--json").stdout)
    assert (found["dice"], found["auc"], found["accuracy"]) == (None, None, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spacing": (1, 1, 1)}, "not those of"),
        ({"origin": (300, 0, 0)}, "wholly outside"),
        ({"direction": (0.8, 0.6, 0, -0.6, 0.8, 0, 0, 0, 1)}, "obliquely"),
    ],
)
def test_a_mask_on_other_voxels_is_refused(tmp_path, options, message):
    truth, called = boxes()
    with pytest.raises(engine.InputError, match=message):
        engine.score(save(tmp_path / "truth.nii", truth), save(tmp_path / "other.nii", called, **options))


def test_folders_pair_by_name_report_gaps_and_are_compared_and_split(tmp_path):
    for name, shift in {"007": 0, "7": 1, "a": 2, "b": 3, "c": 4}.items():
        save(tmp_path / "truth" / f"{name}.nii.gz", boxes()[0])
        save(tmp_path / "worse" / f"{name}.nii", boxes(shift + 1 + shift // 3)[1])
        if name != "7":
            save(tmp_path / "ours" / f"{name}.mha", boxes(shift)[1])
    for hidden in (".DS_Store", "._007.nii.gz"):
        (tmp_path / "truth" / hidden).write_bytes(b"junk")
    sites = table(tmp_path, "Case;Patient;Site\n007;1;x\na;2;X\nb;3;y\nc;3;y\n")
    found = engine.score(tmp_path / "truth", tmp_path / "ours", tmp_path / "worse", table=sites, by="site")
    assert [row["dice"] for row in found["cases"][:4]] == [1, 0.75, 0.625, 0.5]
    assert (found["dice"], found["intervals"]["dice"]["n"]) == (pytest.approx((1 + 0.75 + 0.5625) / 3), 3)
    assert found["without_prediction"] == ["7"]
    assert next(row for row in found["comparisons"] if row["metric"] == "dice")["difference"] == pytest.approx(0.5 / 3)
    assert [(row["group"], row["value"]) for row in found["groups"][:2]] == [("x", 0.875), ("y", 0.5625)]
    assert "1 of 5 cases have no prediction" in deepvct("score", tmp_path / "truth", tmp_path / "ours").stdout


def test_a_table_of_cases_gives_patients_and_levels_and_may_not_hold_a_case_twice(tmp_path):
    for k in range(4):
        save(tmp_path / "truth" / f"c{k}.nii.gz", boxes()[0])
        save(tmp_path / "ours" / f"c{k}.nii.gz", boxes(k)[1])
    text = "case,subject_id,group,grade\nc0.nii.gz,p,A,none\nc1,p,B,none\nc2,q,A,mild\nc3,r,B,mild\nc9,s,A,mild\n"
    found = engine.score(tmp_path / "truth", tmp_path / "ours", table=table(tmp_path, text), by="grade")
    assert found["intervals"]["dice"]["n"] == 3
    assert [(row["group"], row["n"]) for row in found["groups"]] == [("none", 1), ("mild", 2)]
    assert "line 6" in found["remarks"][0]
    with pytest.raises(engine.InputError, match="line 7: the case 'c0' stands twice"):
        engine.score(tmp_path / "truth", tmp_path / "ours", table=table(tmp_path, text + "c0,p,A,mild"))


def test_a_split_by_view_puts_each_of_a_patients_cases_under_its_own_view(tmp_path):
    rows = ["case,patient,view"]
    for patient, (view, shift) in ((patient, each) for patient in "pqr" for each in (("CC", 0), ("MLO", 4))):
        save(tmp_path / "truth" / f"{patient}{view}.nii", boxes()[0])
        save(tmp_path / "ours" / f"{patient}{view}.nii", boxes(shift)[1])
        rows.append(f"{patient}{view},{patient},{view}")
    found = engine.score(tmp_path / "truth", tmp_path / "ours", table=table(tmp_path, "\n".join(rows)), by="view")
    assert [(row["group"], row["value"]) for row in found["groups"]] == [("cc", 1), ("mlo", 0.5)]
    assert [row["verdict"] for row in found["tests"]] == ["undefined"]
