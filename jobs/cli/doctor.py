"""`sentlab doctor`: checks whether this machine or cluster is fit for a run."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from corpora.errors import InputError, SentlabError, first_line
from jobs.cluster.gpus import Gpu, hiding_variable, inspect_gpus, listed_by_driver, torch_build
from jobs.cluster.nodes import STORAGE_ADVICE, ask_nodes, node_name, problem_with_storage, running_nodes, storage_marker
from jobs.cluster.resources import launcher_nodes, nodes_offering
from jobs.cluster.session import cluster_address, ray_session
from jobs.provenance import hardware
from jobs.registry import tasks
from jobs.spec.paths import refuse_temporary_storage
from jobs.startup import prepare_process
from jobs.store.location import Location
from jobs.task import Finding
from jobs.terminal import note
from jobs.tracking.backend import TrackingBackend

_FORMAT = 1
_NODE_SECONDS = 600  # a node may have eight GPUs
_MOST_THREADS = 4
_HUB_SECONDS = 10
_PUBLIC_MODEL = "FacebookAI/roberta-base"
_GPU_CHECK = "card"  # its name in the JSON, which scripts read


@dataclass(frozen=True)
class NodeReport:
    name: str
    findings: list[Finding]
    gpus: int = 0  # that torch can compute on


@dataclass(frozen=True)
class Diagnosis:
    subject: str  # machine or cluster
    reports: list[NodeReport]  # the driver's first

    @property
    def is_healthy(self) -> bool:
        return not self._count("failed")

    @property
    def verdict(self) -> str:
        if failed := self._count("failed"):
            return f"Checks that failed: {failed}."
        if any((finding.check, finding.status) == ("ray", "warning") for finding in self.reports[0].findings):
            return "No check failed, but the workers are unchecked."
        gpus, warnings = sum(report.gpus for report in self.reports), self._count("warning")
        kind = f"{self.subject} with {gpus} GPU{'s' if gpus > 1 else ''}" if gpus else f"CPU-only {self.subject}"
        return f"This is a healthy {kind}." + (f" Warnings: {warnings}." if warnings else "")

    def as_json(self) -> dict[str, Any]:
        nodes = [asdict(report) for report in self.reports]
        return {"format": _FORMAT, "healthy": self.is_healthy, "verdict": self.verdict, "nodes": nodes}

    def as_text(self) -> str:
        lines = []
        for report in self.reports:
            lines += [report.name, *(f"  {one.status:8} {one.check:8} {one.detail}" for one in report.findings), ""]
        return "\n".join([*lines, self.verdict])

    def _count(self, status: str) -> int:
        return sum(finding.status == status for report in self.reports for finding in report.findings)


def examine(storage: Location) -> Diagnosis:
    """Returns what the checks find on the driver and on each running node."""
    subject = "cluster" if cluster_address() else "machine"
    note(f"Checking this {subject}. That takes about a minute.")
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
            return Diagnosis(subject, [NodeReport("The driver", [*driver, Finding("ray", "failed", str(error))])])

        reports = [NodeReport("The driver", [*driver, _check_coverage()])]
        backend = TrackingBackend.of(storage) if tracked.status == "ok" else None
        question = partial(_examine_node, marker, backend, is_cluster=cluster_address() is not None)
        for node, answer in ask_nodes(running_nodes(), question, _NODE_SECONDS):
            if isinstance(answer, InputError):
                answer = [Finding("ray", "failed", str(answer))], 0
            reports.append(NodeReport(f"The node {node_name(node)}", *answer))
    return Diagnosis(subject, reports)


def _check_coverage() -> Finding:
    """Warns if no node that trials would run on is up, as in an autoscaler's cluster at rest."""
    awaits_gpus = cluster_address() and any(nodes.gpu for nodes in launcher_nodes()) and not running_nodes("GPU")
    if awaits_gpus or not running_nodes("CPU"):
        kind = "with a GPU" if awaits_gpus else "that takes trials"
        advice = "Run this beside a trial, or have the autoscaler keep one worker up."
        return Finding("ray", "warning", f"No node {kind} is up, so none was checked. {advice}")
    return Finding("ray", "ok", f"running nodes: {len(running_nodes())}")


def _examine_node(
    marker: Location | None, backend: TrackingBackend | None, is_cluster: bool
) -> tuple[list[Finding], int]:
    import ray

    prepare_process()
    here = ray.get_runtime_context().get_node_id()
    (offer,) = (node["Resources"] for node in running_nodes() if node["NodeID"] == here)
    if not offer.get("CPU"):
        return [Finding("ray", "ok", "it has no CPU to offer, and so takes no trials")], 0
    declared_gpus = nodes_offering(offer, 1).gpu if is_cluster else None
    findings, gpus = check_computing(declared_gpus, min(int(offer["CPU"]), _MOST_THREADS))
    return [*findings, _check_storage(marker), check_mlflow_from_a_node(backend), check_hub()], gpus


def _check_storage(marker: Location | None) -> Finding:
    if marker is None:
        return Finding("storage", "skipped", "the driver can't use it")
    if problem := problem_with_storage(marker):
        return Finding("storage", "failed", f"This node {problem} the storage. {STORAGE_ADVICE}")
    return Finding("storage", "ok", "can read and write it")


def check_computing(declared_gpus: float | None, threads: int) -> tuple[list[Finding], int]:
    """Returns the findings on this node's GPUs and training, and how many GPUs trials can use.

    `declared_gpus` are those that a cluster's Ray offers on this node. A private Ray offers what torch finds.
    """
    import torch

    torch.set_num_threads(max(1, threads))
    gpus = inspect_gpus()
    findings = [_check_driver(), *map(_check_gpu, gpus)]
    sound = {f"cuda:{index}": gpu.name for index, gpu in enumerate(gpus) if not gpu.fault}
    offered = len(sound) if declared_gpus is None else int(declared_gpus)
    if len(gpus) < offered:
        detail = f"Ray offers {offered} GPUs on this node, and torch finds {len(gpus)}"
        findings.append(Finding(_GPU_CHECK, "failed", detail))
    elif offered < len(sound):
        detail = (
            f"torch computes on {len(sound)} GPUs on this node, and Ray offers {offered}, so no trial uses the others. "
            f"Start the node with `ray start --num-gpus={len(sound)}`."
        )
        findings.append(Finding(_GPU_CHECK, "warning", detail))
    elif not gpus:
        hidden = f", as {variable} hides them" if (variable := hiding_variable()) else ""
        findings.append(
            Finding(_GPU_CHECK, "ok", f"none{hidden}: CPU-only, {hardware('cpu')}, torch {torch.__version__}")
        )

    for task in tasks().values():
        findings += task.check_training(sound)
    return findings, min(offered, len(sound))


def _check_driver() -> Finding:
    if hip := torch_build().hip:
        return Finding("driver", "skipped", f"torch is built for ROCm (HIP {hip})")
    try:
        versions = sorted({version for _, version in listed_by_driver()})
    except FileNotFoundError:
        return Finding("driver", "skipped", "there is no nvidia-smi")
    except OSError as error:
        return Finding("driver", "warning", str(error))
    return Finding("driver", "ok", f"NVIDIA {', '.join(versions)}")


def _check_gpu(gpu: Gpu) -> Finding:
    details = {"name": gpu.name, "memory": gpu.memory}
    if gpu.fault:
        return Finding(_GPU_CHECK, "failed", gpu.fault, details)
    return Finding(_GPU_CHECK, "ok", f"{gpu.name}, {gpu.memory / 1e9:.0f} GB", details)


def check_mlflow(storage: Location, storage_serves: bool = True) -> Finding:
    """Returns whether MLflow answers the driver, which alone has to reach it."""
    try:
        backend = TrackingBackend.of(storage)
    except InputError as error:
        return Finding("mlflow", "failed", str(error))
    if backend.is_in_storage and not storage_serves:
        return Finding("mlflow", "skipped", "its database would be in the storage")
    if backend.is_in_storage and backend.database and not backend.database.exists():
        return Finding("mlflow", "ok", f"the first run will make {backend.database}")
    problem = _mlflow_problem(backend)
    return Finding("mlflow", "failed" if problem else "ok", problem or f"{backend} answers")


def check_mlflow_from_a_node(backend: TrackingBackend | None) -> Finding:
    """Returns whether MLflow answers this node. `backend` is None if the driver has none that works."""
    if backend is None:
        return Finding("mlflow", "skipped", "the driver can't use it")
    if not backend.is_server:
        return Finding("mlflow", "skipped", "it is no server, and only the driver writes to it")
    if problem := _mlflow_problem(backend):
        return Finding("mlflow", "warning", f"{problem} That matters only for a driver on this node.")
    return Finding("mlflow", "ok", f"{backend} answers")


def _mlflow_problem(backend: TrackingBackend) -> str | None:
    try:
        with backend.answering():
            backend.client().search_experiments(max_results=1)
    except (InputError, OSError) as error:
        return str(error)
    return None


def check_hub() -> Finding:
    """Returns whether the hub answers. That never fails, as folders and cached models serve without it."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

    if constants.HF_HUB_OFFLINE:
        return Finding("hub", "skipped", "HF_HUB_OFFLINE is set, so only folders and cached models serve")
    try:
        get_hf_file_metadata(hf_hub_url(_PUBLIC_MODEL, "config.json"), timeout=_HUB_SECONDS)
    except Exception as error:  # the hub passes on whatever its HTTP client raises
        detail = f"{constants.ENDPOINT} does not answer ({first_line(error)}). Only folders and cached models serve."
        return Finding("hub", "warning", detail)
    return Finding("hub", "ok", f"{constants.ENDPOINT} answers")
