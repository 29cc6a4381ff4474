"""Finding the model that a folder means, and what that model learnt on."""

from pathlib import Path

from deepvct.engine.errors import InputError
from deepvct.engine.learning.domain import Domain
from deepvct.engine.learning.models import FORMAT, read_card_data
from deepvct.engine.learning.spec import Entry
from deepvct.engine.trial.domains import training_domain
from deepvct.engine.trial.folder import Run, is_run

_BLIND = ("position-prior", "exposure-prior")
"""These baselines never see an image."""


def best_model(folder: Path) -> Path:
    """A model's own folder; or of a run, or of one of its models with several trainings, the best on validation."""
    place = next((each for each in (folder, folder.absolute().parent.parent) if is_run(each)), None)
    if place is None or (folder / "model.json").exists():
        return folder
    run = Run(place)
    models = run.models[run.models["folder"].notna() & ~run.models["kind"].isin(_BLIND)]
    models = models if place is folder else models[models["model"] == folder.name]
    if models.empty:
        raise InputError(f"{folder} holds no model that learnt from images. Choose a folder under a run's models/.")
    for column in ("validation_dice", "validation_score"):
        if column in models:
            return place / models["folder"][models[column].fillna(0).idxmax()]
    # The runs of 0.1.0 have only each network's loss, which ranks those that were trained alike.
    entries = run.trial.entries()
    if len({entries[name].model_dump_json(exclude=Entry.PLACING) for name in models["model"]}) > 1:
        raise InputError(
            f"The models in {place} have no validation score to be ranked by. Run the trial again, or choose one: "
            f"{', '.join(models['folder'][:8])}."
        )
    return place / models["folder"][models["validation_loss"].fillna(float("inf")).idxmin()]


def domain_of(folder: Path, recorded: Domain | None) -> Domain | None:
    """What a model's card records; or for a card of format 1 that lies in its run, what that run's samples show."""
    folder = folder.absolute()
    place = next((each for each in folder.parents[:3] if is_run(each)), None)
    if place is None or read_card_data(folder).get("format") == FORMAT:
        return recorded
    run = Run(place)
    for arm in run.models.loc[run.models["folder"] == folder.relative_to(place).as_posix(), "arm"]:
        learnt = run.cohort[(run.cohort["arm"] == arm) & (run.cohort["split"] != "test")]
        paths = [run.store.sample(key) for key in learnt["sample"].dropna()]
        if all(path.is_dir() for path in paths):
            return training_domain(run.trial.task, run.trial.arm(arm), paths)
    return recorded
