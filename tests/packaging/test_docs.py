import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer

from deepvct import engine
from deepvct.engine import cli
from deepvct.engine.formats.documents import parse_yaml
from deepvct.engine.formats.volumes import write_volume
from deepvct.engine.phantoms.acr import load_layout
from deepvct.engine.tasks.acr.readings import write_scores
from deepvct.engine.volume import Grid, Volume
from studies import acr_image
from trials import deepvct

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_is_current():
    assert (ROOT / "docs" / "settings.md").read_text() == runpy.run_path(ROOT / "docs" / "generate.py")[
        "settings_page"
    ]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    targets = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def examples(language, *names):
    pages = [ROOT / "docs" / name for name in names] or PAGES
    return [text for page in pages for text in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def commands(*names):
    lines = (line for text in examples("sh", *names) for line in text.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("deepvct ")]


def test_the_manuals_trials_are_valid_and_those_without_files_can_be_planned():
    pages = (
        "trial.md",
        "anatomy.md",
        "anatomical.md",
        "data-sets.md",
        "files.md",
        "risk-map.md",
        "lesion-roi.md",
        "lesion-ct.md",
    )
    trials = [engine.make_trial(parse_yaml(text, "the manual")) for text in examples("yaml", *pages)]
    assert sum(engine.plan(trial).cases > 0 for trial in trials if not trial.cohort.files) >= 7


def test_the_manuals_commands_have_options_that_exist():
    program = typer.main.get_command(cli.app)
    assert len([program.commands[name].make_context(name, words) for name, *words in commands()]) > 25


def test_the_manuals_python_runs(plain_run, tmp_path, monkeypatch):
    """A finished tiny run stands in for the demo."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(engine, "run", lambda trial, out: plain_run)
    names = {}
    exec("".join(examples("python", "trial.md")).replace('"unet"', '"threshold"'), names)
    assert names["truth"].data.shape == names["planes"].data.shape


@pytest.mark.full
def test_the_manuals_plug_in_runs(tmp_path):
    (tmp_path / "script.py").write_text(examples("python", "plugins.md")[0])
    assert subprocess.run([sys.executable, "script.py"], cwd=tmp_path).returncode == 0
    cases = engine.open_run(tmp_path / "runs" / "median").cases
    assert (cases["model"].tolist(), cases["auc"].notna().all()) == (["wide"] * 4, True)


def test_the_manuals_slurm_cluster_makes_its_job_script(monkeypatch):
    scripts = []
    monkeypatch.setattr("dask_jobqueue.SLURMCluster.scale", lambda self, jobs: scripts.append(self.job_script()))
    monkeypatch.setattr(engine, "run", lambda trial, out, scheduler: scripts.append(scheduler))
    exec(examples("python", "cluster.md")[0].replace('"ib0"', '"lo"'), {})
    assert scripts[1].startswith("tcp://127.0.0.1:")
    assert all(part in scripts[0] for part in ("--gres=gpu:1", "--cpus-per-task=8", "--nthreads 1", scripts[1]))


@pytest.mark.full
def test_the_manuals_commands_on_lesions_and_phantom_images_run(study_run, tmp_path):
    z, y, x = np.indices((80, 160, 130))
    ball = Volume(
        ((z - 40) ** 2 + (y - 120) ** 2 + (x - 96) ** 2 < 100).astype(np.int16), Grid(z.shape, (0.5,) * 3, (0, 0, 0))
    )
    write_volume(tmp_path / "scan.nii.gz", ball)
    shutil.copytree(study_run("acr").folder, tmp_path / "runs" / "acr")
    (tmp_path / "site").mkdir()
    np.save(tmp_path / "site" / "a.npy", acr_image(140))
    write_scores(tmp_path / "read.csv", load_layout("acr-1999"), {"a": [1] * 16})
    for words in commands("lesion-ct.md", "acr.md"):
        assert words[0] == "run" or deepvct(*words, cwd=tmp_path).returncode == 0
    assert (tmp_path / "checked" / "sheet.html").is_file()
