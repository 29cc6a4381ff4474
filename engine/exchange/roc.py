"""ROC analysis of a table of cases."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.analysis import significance
from deepvct.engine.errors import InputError, suggest
from deepvct.engine.formats.names import folded, plain_name
from deepvct.engine.formats.patients import patient_column, patients_of
from deepvct.engine.formats.tables import PLACEHOLDERS, read_table

_POSITIVE = {"1", "true", "yes", "y", "positive", "pos", "present", "malignant", "cancer", "+"}
_POSITIVE |= {"wahr", "ja", "vrai", "oui"}
_NEGATIVE = {"0", "-1", "false", "no", "n", "negative", "neg", "absent", "benign", "normal"}
_NEGATIVE |= {"falsch", "nein", "faux", "non"}


def roc(
    table: str | Path, truth: str, scores: str | Sequence[str], positive: str | None = None, patient: str | None = None
) -> dict[str, Any]:
    r"""Compute each score's AUC with DeLong's 95% interval, and DeLong's paired test of each two scores.

    Parameters
    ----------
    table
        A CSV file or a workbook. A row that lacks the truth or any score is left out, and counted.
    truth
        The column of the two classes.
    scores
        One column of scores, or several. A higher score is positive.
    positive
        The positive class, where its name does not tell.
    patient
        The column of patients, if it has no usual name. The intervals and tests allow for several rows a patient.

    Returns
    -------
    dict
        ``scores`` has ``auc``, ``ci_low`` and ``ci_high`` for each column, and ``comparisons`` has ``difference``,
        ``p_value`` and ``p_holm`` for each pair. An undefined figure is NaN.

    Examples
    --------
    >>> _ = Path("cases.csv").write_text("cancer,score\n0,0.1\n0,0.6\n1,0.4\n1,0.9\n")
    >>> roc("cases.csv", "cancer", "score")["scores"]["score"]["auc"]
    0.75
    """
    names = [scores] if isinstance(scores, str) else list(scores)
    if not names or len(set(map(plain_name, names))) < len(names):
        raise InputError("Name at least one column of scores, and each only once.")
    given = read_table(Path(table), [truth, *names])
    labels = _labels([row.category(truth) for row in given.rows], _label(positive))
    values = np.array([[row.number(name) for row in given.rows] for name in names], float)
    whole = np.array([label is not None for label in labels], bool) & ~np.isnan(values).any(axis=0)
    if not whole.any():
        raise InputError(f"{table} has no row with a value under each of {', '.join([truth, *names])}. Fill them in.")
    classes = Counter(str(label) for label, kept in zip(labels, whole, strict=True) if kept)
    chosen = _positive(classes, _label(positive), f"The column {truth} of {table}")
    is_positive, values = np.array([label == chosen for label in labels])[whole], values[:, whole]
    rows = [row for row, kept in zip(given.rows, whole, strict=True) if kept]
    # In such a table a group is mostly an arm or a class, so it means the patient only when it is named.
    column = patient_column(rows, patient, [truth, *names, "group"])
    patients = np.unique(patients_of(rows, column), return_inverse=True)[1] if column else np.arange(len(rows))
    is_clustered = patients.max() + 1 < len(rows)
    aucs, covariance = significance.delong(values, is_positive, patients)
    score_summaries = {
        name: {
            "auc": float(aucs[k]),
            **significance.normal_interval(aucs[k], covariance[k, k], 0, 1),
            "variance": float(covariance[k, k]),
            "mann_whitney_p": np.nan
            if is_clustered
            else significance.mann_whitney(values[k, is_positive], values[k, ~is_positive]),
        }
        for k, name in enumerate(names)
    }
    pairs: list[dict[str, Any]] = []
    for first, second in combinations(range(len(names)), 2):
        difference = float(aucs[first] - aucs[second])
        variance = covariance[first, first] + covariance[second, second] - 2 * covariance[first, second]
        pairs.append(
            {"first": names[first], "second": names[second], "difference": difference}
            | significance.normal_interval(difference, variance, -1, 1)
            | {"p_value": significance.normal_p_value(difference, variance)}
        )
    for pair, adjusted in zip(pairs, significance.holm([pair["p_value"] for pair in pairs]), strict=True):
        pair |= {"p_holm": float(adjusted), "verdict": significance.stars(adjusted)}
    left_out = [row for row, kept in zip(given.rows, whole, strict=True) if not kept]
    remarks = given.remarks + given.left_out(left_out, "a value is missing")
    if is_clustered:
        remarks.append(f"Rows with the same {column} count as one patient's, in the intervals and tests.")
    elif "group" in given.columns and not (patient or column) and "group" not in map(plain_name, (truth, *names)):
        remarks.append("Each row counts as a patient. If the column group tells the patients, add --patient group.")
    remarks += ["The table holds one class only, so the AUC is undefined."] * (len(classes) < 2)
    return {
        "scores": score_summaries,
        **({"p_value": pairs[0]["p_value"]} if len(pairs) == 1 else {}),
        "comparisons": pairs,
        "positive": chosen,
        "positives": int(is_positive.sum()),
        "negatives": int((~is_positive).sum()),
        "patients": int(patients.max() + 1),
        "rows_missing": len(left_out),
        "remarks": remarks,
    }


def _label(text: str | None) -> str | None:
    """Poor and POOR are one class, as are 1 and 1,0."""
    if text is None:
        return None
    try:
        return f"{float(folded(text).replace(',', '.')):.12g}"
    except ValueError:
        return folded(text)


def _labels(cells: Sequence[str | None], positive: str | None) -> list[str | None]:
    """None or a dash is a class beside one other. Beside two, it is a missing value."""
    known = {cell: _label(cell) for cell in set(cells)}
    others = set(known.values()) - {None} - (PLACEHOLDERS - {positive})
    return [known[cell] if len(others) < 2 or known[cell] in others else None for cell in cells]


def _positive(classes: Counter[str], named: str | None, column: str) -> str:
    if len(classes) > 2:
        class_counts = ", ".join(f"{name!r} in {count}" for name, count in classes.most_common(9))
        raise InputError(f"{column} has over two classes: {class_counts} rows. Keep two.")
    if named is not None and named not in classes and len(classes) > 1:
        raise InputError(f"{column} has no class '{named}'. {suggest(named, list(classes)[:20])}")
    known = [name for name in classes if name in _POSITIVE]
    is_usual = set(classes) == {"+", "-"} or (len(known) == 1 and set(classes) <= {*known, *_NEGATIVE})
    if named is None and len(classes) > 1 and not is_usual:
        raise InputError(f"{column} holds {', '.join(list(classes)[:9])}. Name the positive class with --positive.")
    return named or next(iter(known or classes))
