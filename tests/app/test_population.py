import pandas as pd
import pytest

from driving import choose, click, dialog, go, pixels, settle, until

QUICK = """task: data-set
cohort: {test: 1}
phantom: {kind: anatomical, voxel_mm: 1.5, volume_ml: 200, masses: {radius_mm: 4}}
system: {preset: hologic-dimensions, path: {views: 5}, detector: {binning: 6}}
physics: {photons: 10000}
presentation: {binning: 2}
"""


@pytest.mark.full
def test_the_previewed_breast_is_imaged_and_saved_and_its_trial_makes_a_data_set(new_window, tmp_path):
    (path := tmp_path / "quick.yaml").write_text(QUICK)
    (window := new_window()).open_path(path)
    screen = go(window, "Phantom")
    until(lambda: screen.preview)
    assert {"skin", "nipple", "duct", "vessel", "ligament", "mass"} <= {name for name, *_ in screen.preview["tissues"]}
    click(screen, "Image this breast")
    images = dialog(window, "The images of train-0000")
    until(lambda: all(view.picture for view in images.views.values()))
    settle(window)
    assert images.views["tomosynthesis"].picture.grid.shape[0] == round(screen.preview["measures"]["thickness_mm"])
    assert all(pixels(view).std() > 20 for view in images.views.values())
    images.save_buttons["tomosynthesis"].click()
    form = dialog(window, "Make a data set")
    form.editors["out"].setText(str(tmp_path / "one"))
    choose(form.editors["phantoms"], "write them too")
    click(form, "Start")
    until(lambda: not window.queue.is_busy)
    assert pd.read_csv(tmp_path / "one" / "cases.csv")[["case", "kind"]].values.tolist() == [
        ["train-0000-L-CC", "planes"]
    ]
    assert (tmp_path / "one" / "phantoms" / "train-0000-L-CC.nii.gz").is_file()
    images.close()

    click(go(window, "Trial"), "Make the data set…")
    click(dialog(window, "Make a data set"), "Start")
    until(lambda: not window.queue.is_busy)
    (table,) = (tmp_path / "runs").glob("*/cases.csv")
    assert len(list(table.parent.glob("images/test-0000-L-CC/plane-*.png"))) == pd.read_csv(table)["thickness_mm"][0]
