"""Plug-ins, by entry point and by a call."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from deepvct import engine
from deepvct.engine import plugins, registry
from deepvct.engine.trial.keys import assign
from trials import TINY, deepvct, tiny

EXAMPLES = Path(__file__).parents[2] / "examples"
TRIAL = """\
task: {kind: dense-plane}
cohort: {train: 2, validation: 2, test: 3}
phantom: {kind: beads, voxel_mm: 1, radius_mm: 45, thickness_mm: 20, beads: {between: [8, 12]}, masses: {count: 1}}
system: {preset: siemens-inspiration, path: {views: 5}, detector: {binning: 8}}
physics: {photons: 20000}
reconstruction: {method: sirt, pixel_mm: 2, plane_spacing_mm: 2}
factors: {reconstruction.rounds: [1, 5]}
models:
  blur: {kind: blur}
  prior: {kind: position-prior}
  truth: {kind: true-mask}
"""


@pytest.mark.full
def test_the_examples_install_and_run_together_and_the_runs_tables_open_without_them(tmp_path):
    sources = sorted(shutil.copytree(EXAMPLES, tmp_path / "sources").glob("*/"))
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *sources], check=True)
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    (trial := tmp_path / "trial.yaml").write_text(TRIAL)
    done = deepvct("run", trial, "--out", tmp_path / "run", "--workers", 1, env=installed)
    assert done.returncode == 0, done.stderr
    run = engine.open_run(tmp_path / "run")
    assert set(run.record["plugins"]) == {"tasks.dense-plane", "models.blur", "phantoms.beads", "reconstructions.sirt"}
    assert run.record["plugins"]["models.blur"].startswith("deepvct-blur 1.0")
    auc = run.summary.query("metric == 'auc'").set_index(["model", "arm"])["value"]
    assert auc["truth"].tolist() == [1, 1]
    assert auc["blur"].min() > max(0.8, auc["prior"].max())
    assert auc["blur"].nunique() == 2
    assert run.cohort["phantom.beads"].isin(range(8, 13)).all()
    assert len(json.loads(deepvct("results", run.folder, "--json").stdout)["comparisons"]) == len(run.compare()) > 0
    with pytest.raises(engine.InputError, match=r"unknown kind 'dense-plane'.*installed"):
        run.views("test-0000", "blur")
    # Edited code is never answered from the store.
    module = tmp_path / "site" / "deepvct_blur.py"
    module.write_text(module.read_text().replace('weights["sign"] * self', "0 * self"))
    again = deepvct("run", trial, "--out", run.folder, "--workers", 1, env=installed)
    assert "Simulating" not in again.stderr
    assert set(engine.open_run(run.folder).summary.query("metric == 'auc' and model == 'blur'")["value"]) == {0.5}


SCRIPT = """
import sys
import numpy as np
from deepvct import engine
from deepvct.engine import plugins
from deepvct.engine.formats.documents import parse_yaml

@engine.register
class Flat(plugins.Reconstructor):
    method: str = "flat"
    level: float = plugins.setting(1.0, "Of every voxel")

    def reconstruct(self, scan, grids, projector):
        return [np.full(grid.shape, self.level) for grid in grids]

data = parse_yaml(sys.argv[1], "tiny") | {"models": {"prior": {"kind": "position-prior"}}}
data["factors"] = {"reconstruction": {"two": {"method": "flat", "level": 2}, "ours": {"method": "fbp"}}}
run = engine.run(engine.make_trial(data), sys.argv[2], 1, "cpu")
print([float(run.sample("test-0000", arm)["image"].data.max()) == 2 for arm in run.arm_levels])
"""


def test_a_class_from_a_notebook_reaches_the_worker_processes(tmp_path):
    done = subprocess.run([sys.executable, "-P", "-c", SCRIPT, TINY, tmp_path / "run"], capture_output=True, text=True)
    assert done.stdout.strip() == "[True, False]", done.stderr


@pytest.fixture
def register():
    registered = []
    yield lambda plugin: registered.append(plugin) or engine.register(plugin)
    for plugin in registered:
        registry.unregister(plugin)


@pytest.mark.parametrize("task", ["detection", "acr"])
def test_a_predictor_is_given_no_sample_and_nothing_that_holds_the_truth(task, register, study_run, tmp_path):
    seen = []

    @register
    class Spy(plugins.Model):
        kind: Literal["spy"] = "spy"

        def predictor(self, weights, runtime):
            return lambda inputs: (
                seen.append(inputs) or plugins.ModelOutput(np.zeros((len(inputs.images), 1)), "log-odds")
            )

    run = engine.open_run(shutil.copytree(study_run(task).folder, tmp_path / "run"))
    engine.run(
        engine.make_trial(run.trial.model_dump(mode="json") | {"models": {"spy": {"kind": "spy"}}, "factors": {}}),
        run.folder,
        1,
        "cpu",
    )
    told = {name for inputs in seen for metadata in (inputs.metadata, *inputs.item_metadata) for name in metadata}
    harmless = {
        "view",
        "kvp",
        "mas",
        "thickness_mm",
        "target",
        "radius_mm",
        "name",
        "kind",
        "is_sure",
        "traits",
        "noise_sd",
    }
    assert ({type(inputs) for inputs in seen}, told - harmless) == ({plugins.ModelInput}, set())


def test_a_name_that_is_taken_or_missing_is_refused_and_a_trial_never_names_a_module(register):
    class Rival(plugins.Model):
        kind: str = "unet"

    for plugin, message in ((Rival, "is taken"), (plugins.Model, "has no name"), (dict, "no plug-in")):
        with pytest.raises(engine.InputError, match=message):
            engine.register(plugin)
    with pytest.raises(engine.InputError, match="unknown kind 'this:s'"):
        tiny({"models.mine": {"kind": "this:s"}})
    assert "this" not in sys.modules


def test_another_generator_keeps_the_settings_that_both_have_and_refuses_to_be_set_in_vain(register):
    @register
    class Block(plugins.PhantomGenerator):
        kind: Literal["block"] = "block"
        side_mm: float = plugins.setting(50.0, "Side", "mm")

    data = tiny().model_dump(mode="json")
    assign(data, "phantom.kind", "block")
    assert engine.make_trial(data).phantom == Block(voxel_mm=1).model_dump(mode="json")
    assert [
        arm.phantom["kind"] for arm in tiny({"factors.phantom.kind": ["compartments", "block"]}).arms().values()
    ] == ["compartments", "block"]
    with pytest.raises(engine.InputError, match=r"phantom\.kind: has no effect"):
        engine.plan(engine.load_trial("acr", changes={"phantom.kind": "block"}))


def test_the_projectors_adjoint_is_the_transpose_of_its_projection():
    rng, system = np.random.default_rng(0), tiny().system
    phantom = engine.make_phantom(engine.PhantomSpec(voxel_mm=2, volume_ml=200), rng)
    scan = engine.scan(phantom, system, rng, physics=engine.Physics(scatter=False))
    projector = plugins.Projector(plugins.ScanData(scan.projections, phantom.grid, system.support_height_mm))
    grid = phantom.grid.divided((7, 31, 18))
    volume, images = rng.normal(size=grid.shape), rng.normal(size=projector.measured.shape)
    assert np.vdot(projector.forward(volume, grid), images) == pytest.approx(
        np.vdot(volume, projector.adjoint(images, grid)), rel=1e-3
    )
    assert np.median(projector.forward(np.ones(grid.shape), grid)) == pytest.approx(phantom.thickness_mm, rel=1e-3)
