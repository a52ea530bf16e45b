"""Removes the copies of models that are no longer an experiment's best, unless they are registered."""

from collections.abc import Collection, Sequence
from typing import Any

from jobs.tracking.index import TRIAL
from jobs.tracking.pages import every

_VERSIONS = "mlflow.modelVersions"  # `mlflow.register_model` sets it, also where the registry is another server


def remove_earlier_models(client: Any, experiment_id: str, best: Collection[str], waiting: Collection[str]) -> None:
    """`best` has the ids of the present copies. A data set that is `waiting` for one keeps what it has."""
    ours = [model for model in every(client.search_logged_models, [experiment_id]) if TRIAL in model.tags]
    # By trial, or two drivers that have each made a copy would remove each other's.
    trials = {model.tags[TRIAL] for model in ours if model.model_id in best}
    earlier = [model for model in ours if model.tags[TRIAL] not in trials]
    if waiting:
        earlier = [own for own in earlier if client.get_run(own.source_run_id).data.params["dataset"] not in waiting]
    versions = list(every(client.search_model_versions)) if earlier else []
    for model in earlier:
        if not _is_registered(model, versions):
            _remove(client, model)


def _is_registered(model: Any, versions: Sequence[Any]) -> bool:
    """A version's source is the model's URI or its folder. A copy of a version knows only the run."""
    if _VERSIONS in model.tags:
        return True
    return any(model.model_id in (own.source or "") or own.run_id == model.source_run_id for own in versions)


def _remove(client: Any, model: Any) -> None:
    """MLflow's own deletion leaves the files. In this order, a kill leaves no ready model without them."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    client.finalize_logged_model(model.model_id, "FAILED")
    get_artifact_repository(model.artifact_location, tracking_uri=client.tracking_uri).delete_artifacts()
    client.delete_logged_model(model.model_id)
