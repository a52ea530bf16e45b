"""A real Ray cluster of several nodes on loopback, with token auth and an S3 server."""

import json
import shutil
import sys
from itertools import combinations
from pathlib import Path

import pytest

from jobs.store.location import Location
from tests.jobs.lab import ROOT, TRIAL_WORKER, Process, figures, is_running, wait_until, write_lines
from tests.jobs.tasks.plugin.plugins import write_example
from tests.tiny_paraphrase import make_pairs


def results(storage, name="tiny"):
    return (Location(storage) / "experiments" / name / "results.json").read_json(1)


def checkpoints(storage):
    return [trial for trial in (Location(storage) / "trials").children() if (trial / "checkpoint.pt").exists()]


@pytest.fixture
def ray_job(cluster, lab):
    """Starts `ray job …` in a lab that also holds the project's source, as a user's checkout does."""
    for package in ("corpora", "encoder_kit", "coherence", "paraphrase", "jobs"):
        shutil.copytree(ROOT / package, lab.folder / package)
    for name in ("sentlab.py", ".gitignore", ".rayignore"):
        shutil.copy(ROOT / name, lab.folder)

    def start(*arguments, **variables):
        environment = {**cluster.environment, "RAY_ADDRESS": cluster.dashboard, **variables}
        return Process([Path(sys.executable).with_name("ray"), "job", *arguments], lab.folder, environment)

    return start


def submit(ray_job, *arguments, status=0):
    with ray_job("submit", "--working-dir", ".", "--", "python", "-m", "jobs", "run", *arguments) as job:
        return job.finish(status)


def test_a_submitted_ordering_job_can_be_stopped_and_resumed(cluster, add_worker, ray_job, first_run):
    add_worker(num_cpus=2)
    storage = "s3://bucket/submitted"
    command = ("python", "-m", "jobs", "run", "ordering.yaml", f"storage={storage}")
    with ray_job("submit", "--submission-id", "stopped", "--working-dir", ".", "--", *command) as job:
        job.wait_for(lambda: cluster.workers(TRIAL_WORKER), "a trial's worker")
        job.wait_for(lambda: checkpoints(storage), "a checkpoint")
        workers = [process for _, process in cluster.workers(TRIAL_WORKER)]
        for worker in workers:  # held, or the tiny trials would finish while `ray job stop` starts up
            worker.suspend()
        with ray_job("stop", "stopped") as stopping:
            stopping.finish()
        for worker in filter(is_running, workers):
            worker.resume()
    wait_until(
        lambda: not any(map(is_running, workers)) and not cluster.workers("-m jobs"), "the job's processes to end"
    )

    output = submit(ray_job, *command[4:]).stdout
    assert "resuming from its checkpoint" in output and "Sentence ordering" in output
    assert figures(results(storage)) == figures(first_run[0].results())
    assert results(storage)["best_model"].startswith(f"{storage}/trials/")


_ON_BOTH_NODES = """
import time
from pathlib import Path

import ray

def length(pairs):
    if ray.is_initialized() and ray.get_runtime_context().get_task_id():
        Path(SEEN, ray.get_runtime_context().get_node_id()).touch()
        while len(list(Path(SEEN).iterdir())) < 2:
            time.sleep(0.1)
    return [float(len(pair.text1)) for pair in pairs]
"""


def test_a_submitted_paraphrase_job_spreads_its_features_over_the_nodes(cluster, add_worker, ray_job, lab, warm_python):
    nodes = {add_worker(num_cpus=1)["id"], add_worker(num_cpus=1)["id"]}
    write_lines(lab.folder / "pairs.jsonl", make_pairs(1400))
    (seen := lab.folder / "seen").mkdir()
    (lab.folder / "both.py").write_text(f"SEEN = {str(seen)!r}\n{_ON_BOTH_NODES}")
    storage, spec = "s3://bucket/pairs", lab.folder / "paraphrase.yaml"
    spec.write_text(spec.read_text().replace(": models/", f": {lab.folder}/models/"))  # outside the upload
    submit(
        ray_job,
        "paraphrase.yaml",
        f"storage={storage}",
        "models=[es-cosine]",
        "features=both:length",
        "evaluate.curve_step=null",
    )
    assert {file.name for file in seen.iterdir()} == nodes
    (trial,) = results(storage, "pairs")["trials"]
    assert trial["status"] == "finished"
    predicted = lab.sentlab("predict", trial["model_path"], "dev pairs.jsonl", "--trust-code", environment=warm_python)
    assert len(predicted.stdout.splitlines()) == 12


def test_a_submitted_plugin_task_trains_on_another_node(add_worker, ray_job, lab):
    node = add_worker(num_cpus=1)
    submit(ray_job, *write_example(lab.folder), "variants.few=null", "storage=s3://bucket/plugin")
    (trial,) = results("s3://bucket/plugin", "topics")["trials"]
    assert trial["environment"]["node"] == node["id"] and trial["test"]["accuracy"] > 0.9


def test_the_jobs_api_works_and_mistakes_peculiar_to_a_job_name_their_fix(cluster, add_worker, ray_job, lab):
    add_worker(num_cpus=1)
    (lab.folder / "data").mkdir()
    shutil.copy(lab.folder / "train.jsonl", lab.folder / "data")
    script = f"""
import time
from ray.job_submission import JobSubmissionClient
client = JobSubmissionClient("{cluster.dashboard}")
for overrides in ("", "storage=s3://bucket/x datasets.day.train=data/train.jsonl", "storage=s3://bucket/x --dry-run"):
    command = "python -m jobs run ordering.yaml " + overrides
    job = client.submit_job(entrypoint=command, runtime_env={{"working_dir": "."}})
    while not client.get_job_status(job).is_terminal():
        time.sleep(0.2)
    print("exit", client.get_job_info(job).driver_exit_code, client.get_job_logs(job))
"""
    environment = {**cluster.environment, "RAY_ADDRESS": cluster.dashboard}
    with Process([sys.executable, "-c", script], lab.folder, environment) as client:
        _, temporary, ignored, planned = client.finish().stdout.split("exit ")
    assert temporary.startswith("2") and "Add storage=s3://" in temporary
    assert ignored.startswith("2") and "because .gitignore ignores it" in ignored
    assert planned.startswith("0") and "2 to run" in planned


def test_the_head_refuses_a_job_without_its_token(ray_job):
    with ray_job("list", RAY_AUTH_TOKEN="not-the-token") as listing:
        assert "authentication" in listing.finish(1).stderr.lower()


def test_trials_span_the_nodes_and_outlive_one_of_them(cluster, add_worker, lab, first_run):
    lost, kept = add_worker(num_cpus=1), add_worker(num_cpus=1)
    storage = "s3://bucket/three nodes"
    with lab.start("run", "ordering.yaml", f"storage={storage}", environment=cluster.environment) as driver:
        driver.wait_for(lambda: driver.stderr.count(": started") == 2, "both trials' start")
        assert {node for node, _ in cluster.workers(TRIAL_WORKER)} == {lost["id"], kept["id"]}
        shutil.rmtree(lab.folder / "encoder")  # from here on the workers have only the storage
        driver.wait_for(lambda: len(checkpoints(storage)) == 2, "both checkpoints")
        cluster.remove(lost)
        driver.finish()
    assert "trying again" in driver.stderr and "resuming from its checkpoint" in driver.stderr
    assert figures(results(storage)) == figures(first_run[0].results())
    assert {trial["environment"]["node"] for trial in results(storage)["trials"]} == {kept["id"]}


def test_half_a_gpu_each_runs_two_trials_a_card_and_never_more(cluster, add_worker, lab):
    add_worker(num_cpus=8, num_gpus=2)
    settings = ("seeds=[0,1,2,3,4]", "resources={cpu: 1, gpu: 0.5, device: cpu}")
    lab.sentlab("run", "ordering.yaml", *settings, environment=cluster.environment)
    spans = [trial["environment"] for trial in lab.results()["trials"]]
    assert {tuple(span["gpus"]) for span in spans} == {("0",), ("1",)}

    def together(count):
        return [
            group
            for group in combinations(spans, count)
            if len({span["gpus"][0] for span in group}) == 1
            and max(span["started"] for span in group) < min(span["ended"] for span in group)
        ]

    assert {group[0]["gpus"][0] for group in together(2)} == {"0", "1"}
    assert not together(3)
    assert len({span["process"] for span in spans}) < len(spans)  # a worker stays for the next trial


def test_a_node_that_does_not_see_the_storage_is_named_before_any_trial(cluster, add_worker, s3_server, lab):
    add_worker(num_cpus=1)
    with s3_server() as elsewhere:
        blind = add_worker(num_cpus=1, environment=elsewhere)
        run = lab.sentlab("run", "ordering.yaml", "storage=s3://bucket/hid", status=2, environment=cluster.environment)
    assert f"id {blind['id'][:8]}) does not see the storage s3://bucket/hid" in run.stderr
    assert not (Location("s3://bucket/hid") / "trials").exists()


def test_a_node_whose_gpu_torch_cannot_use_is_named_by_a_run_and_by_doctor(cluster, add_worker, lab):
    node = add_worker(num_cpus=1, num_gpus=1, environment={"CUDA_VISIBLE_DEVICES": "GPU-none"})
    run = lab.sentlab("run", "ordering.yaml", status=2, environment=cluster.environment)
    assert f"id {node['id'][:8]}) offers a GPU that can't be used" in run.stderr and run.stderr.count("sentlab: ") == 1
    assert not (lab.storage / "trials").exists()

    doctor = lab.sentlab("doctor", "--json", "--storage", "s3://bucket/x", status=1, environment=cluster.environment)
    answer = json.loads(doctor.stdout)
    (worker,) = (own for own in answer["nodes"] if node["id"][:8] in own["name"])
    statuses = {finding["check"]: finding["status"] for finding in worker["findings"]}
    assert (answer["healthy"], len(answer["nodes"])) == (False, 3)  # with the driver and the head
    assert (statuses["card"], statuses["storage"]) == ("failed", "ok")


def test_a_gpu_request_is_valid_only_if_an_autoscaler_can_meet_it(cluster, add_worker, lab, tmp_path):
    def plan(*overrides, status=0, **variables):
        environment = {**cluster.environment, **variables}
        return lab.sentlab("run", "ordering.yaml", "--dry-run", *overrides, status=status, environment=environment)

    add_worker(num_cpus=1)
    assert "the cluster has no GPU" in plan("resources.gpu=1", status=2).stderr

    shutil.copy(ROOT / "cluster.yaml", tmp_path / "ray_bootstrap_config.yaml")  # as `ray up` leaves it on the head
    assert "2 to run" in plan("resources.gpu=1", HOME=str(tmp_path)).stdout
    assert "at most 4 CPUs on one GPU node" in plan("resources.cpu=5", status=2, HOME=str(tmp_path)).stderr

    add_worker(num_cpus=1, environment={"RAY_NODE_TYPE_NAME": "workers"})  # as KubeRay starts a node
    assert "2 to run" in plan("resources.gpu=1").stdout
    assert "Say what a trial takes" in plan(status=2).stderr
