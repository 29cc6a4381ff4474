"""A user's model is the one that runs, and its output is scored as what it is."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from sklearn.metrics import f1_score

from deepvct import engine
from deepvct.engine.formats.files import write_text
from deepvct.engine.formats.layers import Layers
from deepvct.engine.formats.volumes import write_volume
from deepvct.engine.volume import Volume


@pytest.fixture
def run(plain_run, tmp_path):
    return engine.open_run(shutil.copytree(plain_run.folder, tmp_path / "run"))


def column(run, model, name):
    return run.cases.loc[run.cases["model"] == model, name].to_numpy()


def brightest(image, inside):
    return image > np.quantile(image[inside], 0.9)


def test_a_mask_is_scored_as_it_is_however_it_is_written(run, tmp_path):
    for case in run.cohort.query("split != 'train'")["case"]:
        sample = Layers.open(run.sample_path(case))
        fine = brightest(sample["image"].data, sample["breast"].data >= 128).repeat(2, axis=2).astype(np.uint8)
        volume = Volume(fine, sample["image"].grid.divided(fine.shape))
        write_volume(tmp_path / "fine" / f"{case}.nii", volume, run.trial.task.world(sample))
    manual = {}
    page = (Path(__file__).parents[3] / "docs" / "own-models.md").read_text()
    exec(re.search(r"def brighter.*?\n\n", page, re.DOTALL)[0], manual)
    models = {
        "mask": brightest,
        "bytes": lambda image, inside: 255 * brightest(image, inside),
        "soft": lambda image, inside: 0.1 + 0.8 * brightest(image, inside),
        "signs": lambda image, inside: 2.0 * brightest(image, inside) - 1,
        "fine": {"kind": "predictions", "path": str(tmp_path / "fine")},
    }
    others = {"empty": lambda image: image > 9, "manual": manual["brighter"]}
    done = engine.run(run.trial, run.folder, device="cpu", models=models | others)
    image, truth, breast = (run.sample("test-0000")[name].data for name in ("image", "truth", "breast"))
    dice = f1_score(truth[breast >= 128] >= 128, brightest(image, breast >= 128)[breast >= 128])
    assert [column(done, name, "dice")[0] for name in models] == pytest.approx([dice] * len(models))
    assert column(done, "bytes", "vbd_estimate") == pytest.approx(0.1, abs=1e-3)
    assert [set(column(done, "empty", name)) for name in ("tpr", "tnr", "dice")] == [{0}, {1}, {0}]
    assert ((column(done, "manual", "tpr") > 0.2) & (column(done, "manual", "tnr") > 0.2)).all()


def test_models_that_import_modules_of_one_name_each_get_their_own(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "net", notebooks_own := type(sys)("net"))
    for name, share in (("a", 0.25), ("b", 0.75)):
        write_text(tmp_path / name / "model.py", "from net import predict\n")
        write_text(
            tmp_path / name / "net.py", "def predict(image):\n    from parts.late import P\n    return 0 * image + P\n"
        )
        write_text(tmp_path / name / "parts" / "late.py", f"P = {share}\n")
    models = {name: {"kind": "python", "path": str(tmp_path / name / "model.py")} for name in "ab"}
    done = engine.run(run.trial, run.folder, device="cpu", models=models, allow_code=True)
    assert [column(done, name, "vbd_estimate").mean() for name in "ab"] == pytest.approx([0.25, 0.75], abs=0.01)
    assert (sys.modules["net"] is notebooks_own, "parts" in sys.modules) == (True, False)


def test_new_weights_beside_an_unchanged_onnx_file_are_scored_again(run, tmp_path):
    make, kind, path = onnx.helper, onnx.TensorProto.FLOAT, tmp_path / "model.onnx"
    ends = ([make.make_tensor_value_info(name, kind, [1, 1, "z", "y", "x"])] for name in "xy")
    weights = [onnx.numpy_helper.from_array(np.float32([2]), "a")]
    graph = make.make_graph([make.make_node("Mul", ["x", "a"], ["y"])], "gain", *ends, weights)
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, path, save_as_external_data=True, location="model.onnx.data", size_threshold=0)
    settings = {"kind": "onnx", "path": str(path), "output": "log-odds"}
    first = engine.run(run.trial, run.folder, device="cpu", models={"mine": settings})
    before = column(first, "mine", "vbd_estimate")
    np.float32([40]).tofile(tmp_path / "model.onnx.data")
    second = engine.add_model(run.folder, path, device="cpu")
    assert second.trial.models["mine"].output == "log-odds"
    assert (column(second, "mine", "vbd_estimate") > before + 0.1).all()


def test_files_of_one_name_in_two_folders_are_two_models(run, tmp_path):
    for folder, percent in (("va", 10), ("vb", 30)):
        rows = "".join(f"test-000{number},{percent}\n" for number in range(4))
        write_text(tmp_path / folder / "densities.csv", f"case,density\n{rows}")
        done = engine.add_model(run.folder, tmp_path / folder / "densities.csv", device="cpu")
    assert [column(done, name, "vbd_estimate")[0] for name in ("densities", "vb-densities")] == [0.1, 0.3]
    with pytest.raises(engine.InputError, match="another model named 'densities'"):
        engine.add_model(run.folder, tmp_path / "vb" / "densities.csv", "densities")
