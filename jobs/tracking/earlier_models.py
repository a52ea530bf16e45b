"""Removes the copies of models that are no longer an experiment's best, unless they are registered."""

from collections.abc import Mapping, Sequence
from typing import Any

from jobs.results.needs import needs_of_others
from jobs.store.experiment import Experiment
from jobs.tracking.index import TRIAL, is_from_elsewhere
from jobs.tracking.pages import every

_VERSIONS = "mlflow.modelVersions"  # `mlflow.register_model` sets it, also where the registry is another server


def remove_earlier_models(client: Any, experiment_id: str, experiment: Experiment, best: Mapping[str, str]) -> None:
    """`best` has the id of the present copy for each data set that has one. Any other data set keeps what it has."""
    ours = [model for model in every(client.search_logged_models, [experiment_id]) if TRIAL in model.tags]
    # By trial, or two drivers that have each made a copy would remove each other's.
    trials = {model.tags[TRIAL] for model in ours if model.model_id in best.values()}
    earlier = [model for model in ours if model.tags[TRIAL] not in trials]
    if not earlier:
        return
    versions, (_, others) = list(every(client.search_model_versions)), needs_of_others(experiment)
    for model in earlier:
        run = client.get_run(model.source_run_id).data
        is_replaced = run.params.get("dataset") in best and not is_from_elsewhere(run.tags, experiment.storage)
        is_named = others.names(f"mlflow-artifacts/{experiment.name}/models/{model.model_id}")
        if is_replaced and not is_named and not _is_registered(model, versions):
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
