"""Finds or makes a storage's experiment in MLflow, and has its artifacts follow a storage that has moved."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from jobs.tracking.owner import OWNER, Owner, is_from_sentlab
from jobs.tracking.pages import any_stage, every, is_active
from jobs.tracking.store import ARTIFACTS, Store, artifact_folder
from jobs.tracking.views import opening_view

# Each column of MLflow's database that has the place of an artifact, and whether the files there can't be made again.
_PLACES = (
    ("runs", "artifact_uri", False),
    ("logged_models", "artifact_location", True),
    ("model_versions", "source", True),
    ("model_versions", "storage_location", True),
    ("experiments", "artifact_location", False),
)


def open_experiment(client: Any, store: Store, owner: Owner, name: str, note: Callable[[str], None]) -> Any:
    """It is called `name`, unless another storage has taken that."""
    seconds = (client.get_experiment_by_name(store.experiment_name(own)) for own in owner.second_names(name))
    if not (found := next(filter(None, seconds), None)):
        found = _made(client, store, owner, name)
        if not owner.has_marked(found) and not owner.may_use(found, _runs(client, found)):
            found = _made(client, store, owner, owner.new_second_name(name))
            note(
                f"MLflow's experiment {name} may be another storage's, such as one that this was copied from. "
                f"It stays as it is, and this storage logs to {found.name}."
            )
    if not is_active(found):  # it keeps its name, so it can't be made anew
        client.restore_experiment(found.experiment_id)
    if OWNER not in found.tags:
        for tag, value in owner.tags.items():
            client.set_experiment_tag(found.experiment_id, tag, value)
    _follow_move(client, store, found)
    return found


def _made(client: Any, store: Store, owner: Owner, name: str) -> Any:
    from mlflow.exceptions import MlflowException

    if found := client.get_experiment_by_name(store.experiment_name(name)):
        return found
    try:
        # Without this tag the UI opens on its GenAI view, which shows no runs.
        tags = {"mlflow.experimentKind": "custom_model_development", **owner.tags}
        client.create_experiment(store.experiment_name(name), store.artifact_location(name), tags)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another driver was first
            raise
    return client.get_experiment_by_name(store.experiment_name(name))


def _runs(client: Any, experiment: Any) -> list[Any]:
    """Deleting an experiment deletes its runs, and restoring it brings them back."""
    runs = every(partial(client.search_runs, [experiment.experiment_id], run_view_type=any_stage()))
    return [run for run in runs if is_active(run.info) or not is_active(experiment)]


def follow_moves(client: Any, store: Store) -> None:
    """For a command that only reads. The artifacts of a database that is a file lie beside it."""
    from sqlalchemy.exc import OperationalError

    with suppress(OperationalError):  # a copy that may only be read still leads to the original's files
        for experiment in every(client.search_experiments) if store.database else ():
            _follow_move(client, store, experiment)


def _follow_move(client: Any, store: Store, experiment: Any) -> None:
    """MLflow records the artifacts' place as an absolute path, and has no call that changes it."""
    from sqlalchemy import column, create_engine, select, table, update

    old = experiment.artifact_location
    above, _, name = old.rpartition("/")
    new = store.artifact_location(artifact_folder(old).name) if above.endswith(f"/{ARTIFACTS}") and name else None
    if not new or new == old or not (store.is_in_storage or artifact_folder(new).exists()):
        return
    runs = list(every(partial(client.search_runs, [experiment.experiment_id], run_view_type=any_stage())))
    if not opening_view(experiment.tags) and not any(map(is_from_sentlab, runs)):
        return  # a user's own, whose folder only looks like ours
    of_users = {run.info.artifact_uri for run in runs if not is_from_sentlab(run)}

    def moved(uri: str) -> str:
        return new + uri.removeprefix(old)

    def has_come_along(uri: str) -> bool:
        return artifact_folder(moved(uri)).exists()

    engine = create_engine(store.uri)
    try:
        with engine.begin() as database:
            for table_name, column_name, needs_files in _PLACES:
                rows = table(table_name, column(column_name))
                place = rows.c[column_name]
                for uri in set(database.scalars(select(place).where(place.startswith(old, autoescape=True)))):
                    is_remade = not needs_files and uri not in of_users
                    if f"{uri}/".startswith(f"{old}/") and (is_remade or has_come_along(uri)):
                        database.execute(update(rows).where(place == uri).values({column_name: moved(uri)}))
    finally:
        engine.dispose()
