import json
import os
import shutil

import pytest
import torch

from corpora import InputError
from encoder_kit.devices import has_bf16
from jobs.cli import doctor as checks
from jobs.cli.doctor import Diagnosis, NodeReport, check_hub, check_mlflow
from jobs.cluster.gpus import Gpu
from jobs.store.location import Location
from jobs.task import Finding
from jobs.tasks.ordering import self_test
from tests.jobs.lab import ROOT, free_port


def by_check(node):
    return {finding["check"]: finding for finding in node["findings"]}


@pytest.mark.ray
def test_a_machine_without_a_gpu_is_healthy_and_called_cpu_only(lab, warm_python):
    answer = json.loads(lab.sentlab("doctor", "--json", environment={**warm_python, "CUDA_VISIBLE_DEVICES": ""}).stdout)
    driver, node = map(by_check, answer["nodes"])
    assert answer["healthy"] and answer["verdict"].startswith("This is a healthy CPU-only machine.")
    assert [driver[check]["status"] for check in ("storage", "mlflow", "hub")] == ["ok", "ok", "skipped"]
    assert node["storage"]["status"] == "ok" and node["speed"]["figures"]["milliseconds"] > 0
    precision = "bf16" if has_bf16(torch.device("cpu")) else "fp32"
    assert (node["trial"]["status"], node["trial"]["figures"]["precision"]) == ("ok", precision)
    assert [path.name for path in lab.storage.rglob("*") if path.is_file()] == [".gitignore"]


@pytest.mark.gpu
@pytest.mark.ray
def test_a_gpu_agrees_with_the_cpu_and_replays_its_step(lab):
    answer = json.loads(lab.sentlab("doctor", "--json").stdout)
    steps = [finding for finding in answer["nodes"][1]["findings"] if finding["check"] in ("trial", "step", "speed")]
    assert len(steps) >= 4 and "GPU" in answer["verdict"]
    assert {(step["status"], step["figures"]["forward_path"]) for step in steps} == {("ok", "graphed")}, steps


def test_an_mlflow_that_does_not_answer_fails_and_its_password_is_not_shown(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{free_port()}")
    diagnosis = Diagnosis("machine", [NodeReport("The driver", [check_mlflow(Location(str(tmp_path)))])])
    text = diagnosis.as_text()
    assert not diagnosis.is_healthy and "does not answer" in text and "secret" not in text


def test_a_hub_that_does_not_answer_is_only_a_warning(monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionError("refused")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", refuse)
    reports = [NodeReport("a", [check_hub(), Finding("card", "ok", "")], gpus=2)]
    assert Diagnosis("cluster", reports).as_text().endswith("This is a healthy cluster with 2 GPUs. Warnings: 1.")


@pytest.mark.parametrize("offers", [[], ["CPU"]])
def test_a_cluster_whose_gpu_workers_are_down_is_not_called_cpu_only(monkeypatch, tmp_path, offers):
    shutil.copy(ROOT / "cluster.yaml", tmp_path / "ray_bootstrap_config.yaml")  # as `ray up` leaves it on the head
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(checks, "cluster_address", lambda: "the head")
    monkeypatch.setattr(checks, "running_nodes", lambda offering=None: [{}] * (offering in (None, *offers)))
    text = Diagnosis("cluster", [NodeReport("The driver", [checks._check_coverage()])]).as_text()
    assert "No node with a GPU is up" in text and text.endswith("the workers are unchecked.")


def test_a_bad_storage_and_a_ray_that_fails_are_findings(command_line, monkeypatch, tmp_path):
    def refuse():
        raise InputError("Cannot join")

    monkeypatch.setattr(checks, "ray_session", refuse)
    status, out, _ = command_line("doctor", "--json", "--storage", tmp_path / "_ray_pkg_1f" / "runs")
    (driver,) = map(by_check, json.loads(out)["nodes"])
    assert status == 1 and "Add --storage s3://" in driver["storage"]["detail"]
    assert [driver[check]["status"] for check in ("storage", "mlflow", "ray")] == ["failed", "skipped", "failed"]


@pytest.mark.parametrize(("declared", "usable", "warnings"), [(0, 0, 1), (1, 1, 1), (2, 2, 0), (None, 2, 0)])
def test_a_gpu_that_a_clusters_ray_does_not_offer_is_a_warning(monkeypatch, declared, usable, warnings):
    monkeypatch.setattr(checks, "inspect_gpus", lambda: [Gpu("a"), Gpu("b")])
    monkeypatch.setattr(checks, "tasks", dict)
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    findings, gpus = checks.check_computing(declared, 1)
    advice = [finding.status for finding in findings if "--num-gpus=2" in finding.detail]
    assert (gpus, advice) == (usable, ["warning"] * warnings)


@pytest.fixture
def checks_on(monkeypatch):
    """Runs the checks of training but for the speed, which takes long, and returns them by check and precision."""
    monkeypatch.setattr(self_test, "_speed", lambda device: [])
    monkeypatch.setattr(os, "environ", os.environ.copy())  # a trial on the CPU hides the GPUs

    def run(*gpus):
        findings = self_test.check_training(dict.fromkeys(gpus, "a GPU"))
        return {(finding.check, finding.figures.get("precision")): finding for finding in findings}

    return run


def test_a_tiny_trial_on_a_gpu_replays_its_step_and_its_saved_model_agrees(gpu, checks_on, monkeypatch):
    monkeypatch.setattr(self_test, "_steps", lambda device: [])
    (trial,) = checks_on(f"{gpu}:0").values()
    assert (trial.check, trial.status, trial.figures["forward_path"]) == ("trial", "ok", "graphed"), trial


@pytest.mark.parametrize(
    "part",
    [
        "encoder_kit.loading.load_weights",
        "coherence.training._OrderingPlan.validate",
        "coherence.orderer.Orderer.save",
    ],
)
def test_what_fails_every_trial_fails_doctor_on_a_cpu_too(checks_on, monkeypatch, part):
    def fail(*arguments, **options):
        raise RuntimeError("the hub is out of reach")

    monkeypatch.setattr(part, fail)
    monkeypatch.setattr(self_test, "_steps", lambda device: [])
    (trial,) = checks_on().values()
    assert trial.status == "failed" and "the hub is out of reach" in trial.detail


@pytest.mark.parametrize("is_native", [True, False])
def test_a_cpu_has_its_bf16_compared_with_fp32_only_if_it_has_it(checks_on, monkeypatch, is_native):
    monkeypatch.setattr(self_test, "has_bf16", lambda device: is_native)
    monkeypatch.setattr(self_test, "_trial", lambda device: [])
    monkeypatch.setattr("coherence.self_test._COMPARED_STEPS", 2)  # this CPU may emulate it
    assert {key: own.status for key, own in checks_on().items()} == ({("step", "bf16"): "ok"} if is_native else {})
