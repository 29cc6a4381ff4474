import csv
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from deepvct import engine
from deepvct.engine.formats.names import match_cases
from deepvct.engine.formats.patients import patient_column, patients_of
from deepvct.engine.formats.tables import read_table
from deepvct.engine.runner.inputs import Inputs
from deepvct.engine.trial.subjects import find_subjects
from trials import tiny

WORDS = ["Größe", "José", "5 µm", "±2 °C", "€", "Ærø", "a;b", "c,d", 'said "no"', "two\nlines", "Ö", "x"]


def table(folder, text, name="t.csv"):
    (path := folder / name).write_text(text, encoding="utf-8")
    return path


def numbers(folder, cells, separator=";", heading="s", beside="a"):
    lines = [f"y{separator}{heading}", *(f'"{beside}"{separator}"{cell}"' for cell in cells)]
    return [row.number("s") for row in read_table(table(folder, "\n".join(lines)), ["y", "s"]).rows]


@settings(deadline=None, derandomize=True, max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from(WORDS), st.integers(-(10**9), 10**9)), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), ("|", "."), (",", ",")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252", "xlsx"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([1, 10, 10_000]),
)
def test_what_pandas_writes_in_any_locale_is_read_back(tmp_path_factory, rows, marks, encoding, ending, divisor):
    frame, path = pd.DataFrame(rows, columns=["Maß", "Value"]), tmp_path_factory.mktemp("table") / "t"
    frame["Value"] /= divisor
    if encoding == "xlsx":
        frame.to_excel(path := path.with_suffix(".xlsx"), index=False, startrow=2, startcol=1)
    else:
        options = {"encoding": encoding, "lineterminator": ending, "quoting": csv.QUOTE_ALL if ending == "\r" else 0}
        frame.to_csv(path, sep=marks[0], decimal=marks[1], index=False, float_format="%.4f", **options)
    read = read_table(path, ["MASS", "value"]).rows
    assert [row.text("maß") for row in read] == frame["Maß"].tolist()
    assert [row.number("value") for row in read] == pytest.approx(frame["Value"].tolist(), rel=1e-12)


@pytest.mark.parametrize(
    ("cells", "options", "wanted"),
    [
        (["1,234", "0,5"], {}, [1.234, 0.5]),
        (["1,234", "850.5"], {}, [1234, 850.5]),
        (["1.234", "1.234,5", "12"], {}, [1234, 1234.5, 12]),
        (["1,234", "2,500,000"], {"separator": ","}, [1234, 2.5e6]),
        (["1,035", "1,060"], {}, [1.035, 1.06]),
        (["1.035", "850"], {"separator": ","}, [1.035, 850]),
        (["850", "1.234"], {"beside": "0,25"}, [850, 1234]),
        (["850", "1,234"], {"beside": "0.25", "separator": ","}, [850, 1234]),
        (["1 234,5", "1\u202f000", "2’500", "−3"], {}, [1234.5, 1000, 2500, -3]),
        (["0.5", "0,75", "1,5E-3", "-"], {}, [0.5, 0.75, 0.0015, None]),
        (["1.035E+00", "2.500e3"], {}, [1.035, 2500]),
        (["%", "0.4"], {"beside": ""}, [0.004]),
        (["40%", "2,5 %", "0"], {}, [0.4, 0.025, 0]),
        (["0.4", "12%"], {"heading": "S (%)"}, [0.004, 0.12]),
    ],
)
def test_a_columns_number_format_is_decided_for_all_its_cells(tmp_path, cells, options, wanted):
    assert numbers(tmp_path, cells, **options) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["850", "1,234"], ",", "line 3: '1,234'.*thousands"),
        (["850", "1.234"], ";", "line 3: '1.234'.*thousands"),
        (["0.5", "0,5", "1,234"], ";", "line 4: '1,234'"),
        (["80%", "90"], ",", "line 3: '90'.*no % sign"),
        (["1 2"], ";", "not a number"),
        (["1_0"], ";", "not a number"),
        (["1.2.2024"], ";", "not a number"),
    ],
)
def test_a_column_that_could_be_read_in_two_ways_is_refused_at_its_line(tmp_path, cells, separator, message):
    with pytest.raises(engine.InputError, match=message):
        numbers(tmp_path, cells, separator)


def test_a_workbook_gives_its_values_and_its_percentages_from_the_sheet_that_fits(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("Data")
    for row in (["Case", "Density (%)", "Size"], [7, 0.4, 1.234], ["b", 35, 850, "a note beside the table"]):
        sheet.append(row)
    sheet["B2"].number_format = "0.0%"
    book.save(tmp_path / "a.xlsx")
    rows = read_table(tmp_path / "a.xlsx", ["case", "density"]).rows
    assert [(row.case, row.number("density"), row.number("size")) for row in rows] == [
        ("7", 0.4, 1.234),
        ("b", 0.35, 850),
    ]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "b.xlsx")
    with pytest.raises(engine.InputError, match="'Data' and 'Data Copy'"):
        read_table(tmp_path / "b.xlsx", ["case"])


def test_every_row_is_used_or_counted(tmp_path):
    text = "id,y,s,x,x\nA1,0,.1\n#3,0,.95,1,2\n# a comment, of sorts\nA4,1,.8\n#6,1,.05\nA5,1,\nid,y,s,x,x\nTotal,3,1.9"
    found = engine.roc(table(tmp_path, text), "y", "s")
    assert found["scores"]["s"]["auc"] == roc_auc_score([0, 0, 1, 1], [0.1, 0.95, 0.8, 0.05])
    assert [remark.rpartition(": ")[2] for remark in found["remarks"]] == [
        "lines 4, 8.",
        "line 9.",
        "lines 3, 6.",
        "line 7.",
    ]
    with pytest.raises(engine.InputError, match="two columns named 'x'"):
        engine.roc(tmp_path / "t.csv", "y", "x")


@pytest.mark.parametrize("end", ["", '"'])
def test_a_stray_quote_is_refused_at_its_line(tmp_path, end):
    path = table(tmp_path, f'y,s,note\n0,0.1,ok\n1,0.9,ok\n0,0.2,"unsure\n1,0.1,x\n0,0.9,y{end}\n1,0.2,z\n')
    with pytest.raises(engine.InputError, match=r"line 4.*quote"):
        engine.roc(path, "y", "s")


@pytest.mark.parametrize(("negative", "positive"), [("None", "Mass"), ("-", "+"), ("'-", "'+")])
def test_none_and_a_dash_are_classes_beside_one_other_and_missing_beside_two(tmp_path, negative, positive):
    rows = [f"{negative},{value}" for value in (0.1, 0.5, 0.3)] + [f"{positive},{value}" for value in (0.4, 0.8, 0.9)]
    found = engine.roc(table(tmp_path, "\n".join(["y,s", *rows])), "y", "s", positive.lstrip("'"))
    assert found["scores"]["s"]["auc"] == pytest.approx(8 / 9)
    found = engine.roc(table(tmp_path, f"y,s\n0,1\n1,2\n{negative},3"), "y", "s")
    assert (found["scores"]["s"]["auc"], found["rows_missing"]) == (1, 1)


def test_repeating_each_patients_row_does_not_narrow_the_interval(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"Subject ID": range(40), "y": np.arange(40) % 2})
    frame["a"], frame["b"] = frame["y"].to_numpy() + rng.normal(size=(2, 40))
    frame.to_csv(tmp_path / "once.csv", index=False)
    pd.concat([frame] * 3).to_csv(tmp_path / "thrice.csv", index=False)
    once, thrice = (engine.roc(tmp_path / name, "y", ["a", "b"]) for name in ("once.csv", "thrice.csv"))
    assert (thrice["patients"], thrice["p_value"]) == (40, pytest.approx(once["p_value"]))
    assert thrice["scores"]["a"]["variance"] == pytest.approx(once["scores"]["a"]["variance"])
    alone = engine.roc(tmp_path / "thrice.csv", "y", "a", patient="none")
    assert alone["scores"]["a"]["variance"] < 0.34 * once["scores"]["a"]["variance"]


def test_the_variance_for_patients_with_both_classes_is_that_of_repeated_studies():
    from deepvct.engine.analysis.significance import delong

    rng, truth, patients = np.random.default_rng(1), np.tile([True, False, False], 40), np.repeat(np.arange(40), 3)
    studies = [
        delong((truth + 2 * rng.normal(size=40)[patients] + rng.normal(size=120))[None], truth, patients)
        for _ in range(600)
    ]
    aucs, variances = (np.ravel(each) for each in zip(*studies, strict=True))
    assert variances.mean() == pytest.approx(aucs.var(), rel=0.2)


@pytest.mark.parametrize(
    ("header", "wanted"),
    [
        ("group,Patient", "patient"),
        ("x,Subject ID", "subject_id"),
        ("x,PatientID", "patientid"),
        ("patient_name,MRN", "mrn"),
        ("x,group", "group"),
        ("patient_age,grade", None),
        ("site_id,reader", None),
    ],
)
def test_the_patients_column_is_found_by_its_name(tmp_path, header, wanted):
    rows = read_table(table(tmp_path, f"case,{header}\na,1,p\nb,2,p\nc,1,q\nd,2,q"), ["case"]).rows
    assert patient_column(rows) == wanted


@pytest.mark.parametrize("header", ["x,Study ID", "x,empi_anon", "group,donor", "patient,subject"])
def test_a_column_that_may_hold_the_patients_is_asked_about(tmp_path, header):
    rows = read_table(table(tmp_path, f"case,{header}\na,1,p\nb,2,p\nc,1,q\nd,2,q"), ["case"]).rows
    with pytest.raises(engine.InputError, match="--patient"):
        patient_column(rows)
    assert patients_of(rows, patient_column(rows, header.split(",")[1])) == list("ppqq")
    assert patient_column(rows, "none") is None


def test_cases_are_matched_by_file_name_path_letter_case_and_lost_zeros():
    written = ["c0.nii.gz", "C:\\data\\C1.DCM", "12", "7", "Total", unicodedata.normalize("NFD", "é")]
    cases = ["c0", "c1", "0012", "007", "7", "é"]
    assert [match_cases(written, cases).get(text) for text in written] == ["c0", "c1", "0012", "7", None, "é"]


@pytest.fixture
def cohort(tmp_path):
    for part in ("images", "masks"):
        (tmp_path / part).mkdir()
        for name in "abcd":
            np.save(tmp_path / part / f"{name}.npy", np.zeros((2, 2, 2)))

    def splits(**files):
        trial = tiny().model_copy(
            update={"cohort": type(tiny().cohort)(files={"of": "images", "folder": str(tmp_path), **files})}
        )
        return {subject.name: (case.split, subject.group) for case, subject in find_subjects(trial).items()}

    return splits


@pytest.mark.parametrize("name", ["Cases.csv", "cases.xlsx", "CASES.TSV"])
def test_a_cohorts_table_is_found_in_any_letter_case_and_format(cohort, tmp_path, name):
    frame = pd.DataFrame({"File": ["a.npy", "b.npy", "c.npy", "d.npy"], "Set": ["Test", "test", "Train", "val"]})
    frame["Patient"] = ["José Ruiz", unicodedata.normalize("NFD", "JOSÉ\u00a0Ruiz"), "q", "r"]
    frame.to_excel(tmp_path / name, index=False) if name.endswith("xlsx") else frame.to_csv(tmp_path / name, sep="\t")
    found = cohort()
    assert [found[case][0] for case in "abcd"] == ["test", "test", "train", "validation"]
    assert found["a"] == found["b"]


def test_a_table_of_splits_under_another_name_is_asked_about(cohort, tmp_path):
    table(tmp_path, "case,split\na,test\nb,test\nc,train\nd,val", "Splits.csv")
    with pytest.raises(engine.InputError, match=r"Splits\.csv.*cohort\.files\.table"):
        cohort()
    assert cohort(table="splits.csv")["c"][0] == "train"


@pytest.mark.parametrize(
    ("heading", "cells", "footer", "wanted"),
    [
        ("density", (0.4, 0.35, 0.45), "Total,1.2\nn,3", (0.4, 0.35, 0.45)),
        ("Density (%)", (0.4, 0.8, 0.9), "", (0.004, 0.008, 0.009)),
        ("density_percent", (0.4, 0.8, 0.9), "", (0.004, 0.008, 0.009)),
        ("density", (40, 0.5, 12), "", (0.4, 0.005, 0.12)),
    ],
)
def test_densities_take_their_unit_from_the_heading_and_the_cases_alone(tmp_path, heading, cells, footer, wanted):
    rows = [f"test-000{k}.nii.gz,{cell}" for k, cell in enumerate(cells)]
    path = table(tmp_path, "\n".join([f"case,{heading}", *rows, footer]))
    trial = tiny({"models.vendor": {"kind": "densities", "path": str(path)}})
    opened = Inputs(trial, find_subjects(trial)).submissions["vendor"]
    assert tuple(opened.answers["default"].densities.values()) == pytest.approx(wanted)
    assert len(opened.remarks) == (2 if footer else 0)


@pytest.mark.parametrize(
    "text",
    [
        '"y" "s"\n"1" 0 0.1\n"2" 0 0.6\n"3" 1 0.5\n"4" 1 0.9\n',
        "# y s\n0.0e+00 1.0e-01\n0.0e+00 6.0e-01\n1.0e+00 5.0e-01\n1.0e+00 9.0e-01\n",
        "| y | s |\n|---|---|\n| FALSCH | 0,1 |\n| FALSCH | 0,6 |\n| WAHR | 0,5 |\n| WAHR | 0,9 |\n",
        "id,y,s\na,0,.1\nb,0,.6\n# c,1,0\nd,1,.5\ne,1,.9\nMin,0,.1\nMax,1,.9\n",
        "name,y,s\nAda,0,.1\nBo,0,.6\nMax,1,.5\nEve,1,.9\n",
    ],
)
def test_tables_of_r_numpy_and_markdown_and_rows_that_are_no_cases(tmp_path, text):
    found = engine.roc(table(tmp_path, text), "y", "s")
    assert (found["scores"]["s"]["auc"], found["patients"]) == (0.75, 4)


def test_a_patients_merged_cell_holds_for_her_rows_and_a_repeated_case_is_asked_about(tmp_path):
    frame = pd.DataFrame({"patient": list("aabbcc"), "view": ["CC", "MLO"] * 3, "y": [0, 1] * 3, "s": range(6)})
    frame.set_index(["patient", "view"]).to_excel(tmp_path / "a.xlsx")
    assert engine.roc(tmp_path / "a.xlsx", "y", "s")["patients"] == 3
    frame.rename(columns={"patient": "case"}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(engine.InputError, match="column case repeats"):
        engine.roc(tmp_path / "a.csv", "y", "s")


def test_files_named_as_public_data_sets_name_them_are_grouped_by_patient(tmp_path):
    names = ["P_001_LEFT_CC_1", "P_001_RIGHT_MLO_2", "DBT-P7_lcc", "DBT-P7_rmlo1", "scan_cc_1", "scan_cc_2"]
    for name in names:
        np.save(tmp_path / f"{name}.npy", np.eye(3))
    assert engine.score(tmp_path, tmp_path)["intervals"]["dice"]["n"] == 4
