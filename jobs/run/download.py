"""`sentlab run --download`: fills the hub's cache, for nodes that have no internet."""

from pathlib import Path

from corpora.pretrained import download
from jobs.plan.plan import Plan
from jobs.spec.schema import Spec
from jobs.terminal import note, printable


def download_models(spec: Spec, spec_folder: Path) -> None:
    """Prints each hub model with its commit once it is here. Planning fetches any hf:// data."""
    models = [model for model in Plan.for_any_machine(spec, spec_folder).pretrained() if not model.folder]
    for model in models:
        note(f"Fetching {model.name}")
        download(model)
        print(printable(f"{model.name} {model.revision}"), flush=True)
    note("The run now works with HF_HUB_OFFLINE=1." if models else "The spec needs no model from the hub.")
