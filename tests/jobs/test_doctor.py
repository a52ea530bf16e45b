import json
import shutil

import pytest

from corpora import InputError
from jobs.doctor import examination
from jobs.doctor.services import check_hub, check_mlflow
from jobs.store.location import Location
from jobs.terminal.findings import Finding, NodeReport, as_text, is_healthy
from tests.jobs.lab import ROOT, free_port


def by_check(node):
    return {finding["check"]: finding for finding in node["findings"]}


@pytest.mark.ray
def test_a_machine_without_a_card_is_healthy_and_called_cpu_only(lab, warm_python):
    answer = json.loads(lab.sentlab("doctor", "--json", environment={**warm_python, "CUDA_VISIBLE_DEVICES": ""}).stdout)
    driver, node = map(by_check, answer["nodes"])
    assert answer["healthy"] and answer["verdict"].startswith("This is a healthy CPU-only machine.")
    assert [driver[check]["status"] for check in ("storage", "mlflow", "hub")] == ["ok", "ok", "skipped"]
    assert node["storage"]["status"] == "ok" and node["speed"]["figures"]["milliseconds"] > 0
    assert [path.name for path in lab.storage.rglob("*") if path.is_file()] == [".gitignore"]


@pytest.mark.gpu
@pytest.mark.ray
def test_a_card_agrees_with_the_cpu_and_replays_its_step(lab):
    answer = json.loads(lab.sentlab("doctor", "--json").stdout)
    steps = [finding for finding in answer["nodes"][1]["findings"] if finding["check"] in ("step", "speed")]
    assert len(steps) >= 3 and "GPU" in answer["verdict"]
    assert {(step["status"], step["figures"]["forward_path"]) for step in steps} == {("ok", "graphed")}, steps


def test_an_mlflow_that_does_not_answer_fails_and_its_password_is_not_shown(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{free_port()}")
    reports = [NodeReport("The driver", [check_mlflow(Location(str(tmp_path)))])]
    text = as_text(reports, "machine")
    assert not is_healthy(reports) and "does not answer" in text and "secret" not in text


def test_a_hub_that_does_not_answer_is_only_a_warning(monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionError("refused")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", refuse)
    reports = [NodeReport("a", [check_hub(), Finding("card", "ok", "")], gpus=2)]
    assert as_text(reports, "cluster").endswith("This is a healthy cluster with 2 GPUs. Warnings: 1.")


@pytest.mark.parametrize("offers", [[], ["CPU"]])
def test_a_cluster_whose_gpu_workers_are_down_is_not_called_cpu_only(monkeypatch, tmp_path, offers):
    shutil.copy(ROOT / "cluster.yaml", tmp_path / "ray_bootstrap_config.yaml")  # as `ray up` leaves it on the head
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(examination, "cluster_address", lambda: "the head")
    monkeypatch.setattr(examination, "running_nodes", lambda offering=None: [{}] * (offering in (None, *offers)))
    text = as_text([NodeReport("The driver", [examination._check_coverage()])], "cluster")
    assert "No node with a GPU is up" in text and text.endswith("the workers are unchecked.")


def test_a_bad_storage_and_a_ray_that_fails_are_findings(command_line, monkeypatch, tmp_path):
    def refuse():
        raise InputError("Cannot join")

    monkeypatch.setattr(examination, "ray_session", refuse)
    status, out, _ = command_line("doctor", "--json", "--storage", tmp_path / "_ray_pkg_1f" / "runs")
    (driver,) = map(by_check, json.loads(out)["nodes"])
    assert status == 1 and "Add --storage s3://" in driver["storage"]["detail"]
    assert [driver[check]["status"] for check in ("storage", "mlflow", "ray")] == ["failed", "skipped", "failed"]
