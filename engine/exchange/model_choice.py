"""Finding the model that a folder means, and what that model learnt on."""

from pathlib import Path

from deepvct.engine.errors import InputError
from deepvct.engine.models.card import CARD, ModelCard
from deepvct.engine.models.domain import Domain
from deepvct.engine.results.domains import training_domain
from deepvct.engine.results.run import Run, is_run


def best_model(folder: Path) -> Path:
    """Return a model's own folder; or of a run, or of a model with several trainings, the best on validation."""
    place = next((path for path in (folder, folder.absolute().parent.parent) if is_run(path)), None)
    if place is None or (folder / CARD).exists():
        return folder
    run = Run(place)
    models = run.models[run.models["folder"].notna() & run.models["reads_images"]]
    models = models if place is folder else models[models["model"] == folder.name]
    if models.empty:
        raise InputError(f"{folder} holds no model that learnt from images. Choose a folder under a run's models/.")
    if models["validation_score"].notna().any() or "validation_loss" not in models:
        return place / models["folder"][models["validation_score"].fillna(0).idxmax()]
    # The runs of 0.1.0 have only each network's loss, which ranks those that were trained alike.
    entries = run.trial.entries()
    if len({entries[name].without_placing().model_dump_json() for name in models["model"]}) > 1:
        raise InputError(
            f"The models in {place} have no validation score to be ranked by. Run the trial again, or choose one: "
            f"{', '.join(models['folder'][:8])}."
        )
    return place / models["folder"][models["validation_loss"].fillna(float("inf")).idxmin()]


def domain_of(folder: Path, card: ModelCard) -> Domain | None:
    """Return what a model's card records, or for one of format 1 what the samples of its run show."""
    folder = folder.absolute()
    place = next((path for path in folder.parents[:3] if is_run(path)), None)
    if place is None or card.format > 1:
        return card.training
    run = Run(place)
    for arm in run.models.loc[run.models["folder"] == folder.relative_to(place).as_posix(), "arm"]:
        seen = run.cohort[(run.cohort["arm"] == arm) & (run.cohort["split"] != "test")]
        paths = [run.store.sample(key) for key in seen["sample"].dropna()]
        if all(path.is_dir() for path in paths):
            return training_domain(run.trial.task, run.trial.arm(arm), paths)
    return card.training
