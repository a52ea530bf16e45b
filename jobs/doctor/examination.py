"""Takes the checks to every running node, through the same Ray that a run would use."""

from contextlib import ExitStack
from functools import partial

from corpora.errors import InputError, SentlabError
from jobs.cluster.nodes import STORAGE_ADVICE, ask_nodes, node_name, problem_with_storage, running_nodes, storage_marker
from jobs.cluster.resources import launcher_nodes, nodes_offering
from jobs.cluster.session import cluster_address, ray_session
from jobs.doctor.computing import check_computing
from jobs.doctor.services import check_hub, check_mlflow, check_mlflow_from_a_node
from jobs.spec.paths import refuse_temporary_storage
from jobs.startup import prepare_process
from jobs.store.location import Location
from jobs.terminal.findings import Finding, NodeReport
from jobs.tracking.store import Store

_NODE_SECONDS = 600  # a node may have eight cards
_MOST_THREADS = 4


def examine(storage: Location) -> list[NodeReport]:
    """The driver's report comes first."""
    with ExitStack() as stack:
        marker: Location | None = None
        try:
            refuse_temporary_storage(storage.uri, "--storage ")
            marker = stack.enter_context(storage_marker(storage))
            stored = Finding("storage", "ok", f"can write to {storage}")
        except (InputError, OSError) as error:
            stored = Finding("storage", "failed", str(error))
        tracked = check_mlflow(storage, storage_serves=marker is not None)
        driver = [stored, tracked, check_hub()]
        try:
            stack.enter_context(ray_session())
        except SentlabError as error:
            return [NodeReport("The driver", [*driver, Finding("ray", "failed", str(error))])]

        reports = [NodeReport("The driver", [*driver, _check_coverage()])]
        store = Store.of(storage) if tracked.status == "ok" else None
        question = partial(_examine_node, marker, store, is_cluster=cluster_address() is not None)
        for node, answer in ask_nodes(running_nodes(), question, _NODE_SECONDS):
            if isinstance(answer, InputError):
                answer = [Finding("ray", "failed", str(answer))], 0
            reports.append(NodeReport(f"The node {node_name(node)}", *answer))
    return reports


def _check_coverage() -> Finding:
    """An autoscaler's cluster at rest has none of the nodes that trials would run on."""
    awaits_gpus = cluster_address() and any(nodes.gpu for nodes in launcher_nodes()) and not running_nodes("GPU")
    if awaits_gpus or not running_nodes("CPU"):
        kind = "with a GPU" if awaits_gpus else "that takes trials"
        advice = "Run this beside a trial, or have the autoscaler keep one worker up."
        return Finding("ray", "warning", f"No node {kind} is up, so none was checked. {advice}")
    return Finding("ray", "ok", f"running nodes: {len(running_nodes())}")


def _examine_node(marker: Location | None, store: Store | None, is_cluster: bool) -> tuple[list[Finding], int]:
    import ray

    prepare_process()
    here = ray.get_runtime_context().get_node_id()
    (offer,) = (node["Resources"] for node in running_nodes() if node["NodeID"] == here)
    if not offer.get("CPU"):
        return [Finding("ray", "ok", "it has no CPU to offer, and so takes no trials")], 0
    declared_gpus = nodes_offering(offer, 1).gpu if is_cluster else None
    findings, gpus = check_computing(declared_gpus, min(int(offer["CPU"]), _MOST_THREADS))
    return [*findings, _check_storage(marker), check_mlflow_from_a_node(store), check_hub()], gpus


def _check_storage(marker: Location | None) -> Finding:
    if marker is None:
        return Finding("storage", "skipped", "the driver can't use it")
    if problem := problem_with_storage(marker):
        return Finding("storage", "failed", f"This node {problem} the storage. {STORAGE_ADVICE}")
    return Finding("storage", "ok", "can read and write it")
