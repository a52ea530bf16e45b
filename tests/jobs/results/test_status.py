"""`list` and `status`, and the heartbeat that they read."""

import json
import os
import threading
import time
from dataclasses import replace

import pytest

from jobs.cluster.job import Progress
from jobs.run.heartbeat import Heartbeat, Pace
from jobs.store.drivers import Beat, Running, new_heartbeat_file, read_drivers
from jobs.store.job_files import Failure, JobFiles, Pause
from jobs.store.location import Location
from jobs.store.references import references_of
from jobs.store.trials import Trial
from jobs.terminal import Display
from tests.jobs.lab import wait_until
from tests.jobs.made_up import finish, made_up_experiment


def trial(name, cost=1, **more):
    return Trial(name, "encoder", "day", 0, {}, cost, 1, steps=100, **more)


def saved(storage, trials, name="study"):
    experiment = made_up_experiment(storage, name, {"task": "ordering"}, {}, trials)
    experiment.write("plan.json")
    return experiment


def beat(experiment, phase="training", written=None, **more):
    file = new_heartbeat_file(experiment.storage, experiment.name)
    said = {"references": references_of(experiment), "trials": experiment.trials, **more}
    Beat(phase, "far-away", written or time.time(), 60.0, **said).write(file)
    return file


@pytest.fixture(params=["folder", "bucket"])
def storage(request, tmp_path, bare_bucket):
    return Location(str(tmp_path / "runs")) if request.param == "folder" else Location("gs://bucket/runs")


@pytest.fixture
def folder(tmp_path):
    return Location(str(tmp_path / "runs"))


@pytest.fixture
def ask(command_line):
    def run(storage, *arguments):
        status, out, notes = command_line(*arguments, "--json", "--storage", storage)
        assert status == 0, notes
        return json.loads(out)

    return run


def states(answer):
    return {own["id"]: own["status"] for own in answer["trials"]}


def test_each_state_of_a_trial_is_told_apart_with_a_live_driver_and_without(storage, ask, command_line):
    names = ["finished", "queued", "failed", "retried"]
    trials = [*map(trial, names), trial("running", 4), trial("paused", stop=25), trial("pruned", stop=25, pruned=True)]
    study = saved(storage, trials)
    finish(JobFiles(storage, "finished"), {"dev": {"acc": 61.5}})
    for name in ("failed", "retried"):
        JobFiles(storage, name).fail(Failure("it broke\x1b[2J", ""))
    for name in ("paused", "pruned"):
        JobFiles(storage, name).record_pause(Pause(25, 40.0, 1.0, []), study.primary_metric)
    running = {"running": Running(0.5, 50, 1.25, 600.0), "finished": Running(0.9)}
    file = beat(study, running=running, failed=["failed"], seconds_left=1200.0)

    answer = ask(storage, "status", "study")
    assert states(answer) == {own.id: own.id for own in trials} | {"retried": "queued"}
    assert (answer["status"], answer["seconds_left"]) == ("running", 1200)
    assert answer["progress"] == pytest.approx((1 + 1 + 4 * 0.5 + 0.25 + 1) / 10)
    text = " ".join(command_line("status", "study", "--storage", storage)[1].split())
    assert "running 50% 50/100 1.25 10 min" in text and "study: running, 52% done, 20 min left" in text
    assert "61.5" in text and "it broke" in text and "\x1b" not in text

    file.remove()
    answer = ask(storage, "status", "study")
    assert (answer["status"], answer["seconds_left"]) == ("stopped", None)
    assert [states(answer)[name] for name in ("queued", "running", "retried")] == ["unfinished", "unfinished", "failed"]


@pytest.mark.parametrize("ours", [-7200, 7200])
@pytest.mark.parametrize(("silence", "state"), [(0, "running"), (45, "dead")])
def test_a_driver_is_judged_by_the_storages_clock_alone(folder, ask, monkeypatch, ours, silence, state):
    now = time.time()
    file = beat(saved(folder, [trial("a")]), written=now - 86400, running={"a": Running(0.5)})
    os.utime(file.path, (now - silence, now - silence))
    monkeypatch.setattr(time, "time", lambda: now + ours)
    answer = ask(folder, "status", "study")
    assert (answer["status"], answer["drivers"][0]["clock"]) == (state, "storage")
    assert states(answer) == {"a": "unfinished" if silence else "running"}
    assert os.listdir(folder.path + "/drivers") == [file.name]  # noqa: PTH208


def test_a_storage_without_times_says_that_this_machines_clock_decides(bare_bucket, command_line):
    storage = Location("gs://bucket/runs")
    beat(saved(storage, [trial("a")]), written=time.time() - 45)
    text = command_line("status", "study", "--storage", storage)[1]
    assert "study: dead" in text and "this machine's clock" in text


def test_a_driver_shows_before_its_plan_is_stored_and_two_drivers_show_together(storage, ask):
    old = saved(storage, [trial("old")])
    beat(replace(old, name="new"), "planning", references=None, trials=[])
    beat(replace(old, trials=[trial("a"), trial("b")]), "preparing", activity="translation: 40%")
    assert states(ask(storage, "status", "study")) == {"a": "queued", "b": "queued"}
    beat(replace(old, trials=[trial("b"), trial("c")]), running={"b": Running(0.1)})
    answer = ask(storage, "status", "study")
    assert states(answer) == {"a": "queued", "b": "running", "c": "queued"}
    assert {own["activity"] for own in answer["drivers"]} == {"translation: 40%", ""}
    listed = ask(storage, "list")["experiments"]
    assert [(own["name"], own["status"]) for own in listed] == [("new", "running"), ("study", "running")]


def test_damage_and_newer_files_break_no_list(storage, ask, command_line):
    finish(JobFiles(storage, "a"), {"dev": {"acc": 1}})
    saved(storage, [trial("a")], "whole")
    (saved(storage, [trial("b")], "trial").storage / "trials/b/result.json").write_bytes(b'{"format": 1, "dev": 3}')
    plans = {"cut": b"{", "newer": b'{"format": 99}', "hollow": b'{"format": 1}'}
    for name, content in plans.items():
        (storage / "experiments" / name / "plan.json").write_bytes(content)
    new_heartbeat_file(storage, "future").write_bytes(b'{"format": 99}')
    listed = {own["name"]: own["status"] for own in ask(storage, "list")["experiments"]}
    assert listed == dict.fromkeys([*plans, "trial"], "unreadable") | {"whole": "finished", "future": "running"}
    assert "Upgrade sentlab" in command_line("list", "--storage", storage)[1]
    status, _, notes = command_line("status", "hollow", "--storage", storage)
    assert status == 2 and "plan.json is damaged" in notes


def test_an_empty_storage_lists_nothing_and_is_not_made(folder, ask):
    assert ask(folder, "list")["experiments"] == [] and not folder.exists()


def test_what_an_earlier_release_stored_is_listed(stored, ask):
    listed = ask(stored("format-1").storage, "list")["experiments"]
    assert [(own["name"], own["status"], own["counts"]["finished"]) for own in listed] == [
        ("pairs", "finished", 4),
        ("tiny", "finished", 1),
    ]


def test_time_left_follows_the_pace_and_not_where_a_trial_resumed():
    pace = Pace([trial("resumed", 100), trial("queued", 200)])
    for now, fraction in [(0, 0.0), (0, 0.5), (10, 0.6)]:
        pace.advance("resumed", Progress(fraction, int(100 * fraction), {"loss": 2.0}), now)
    assert pace.running() == {"resumed": Running(0.6, 60, 2.0, pytest.approx(40))}
    assert pace.seconds_left(10) == pytest.approx(40 + 200)
    pace.advance("resumed", Progress(0.7, 70, {"loss": float("nan")}), 20)
    assert pace.running()["resumed"].loss is None


def test_a_heartbeat_tells_its_stage_and_at_its_end_clears_the_dead(folder, monkeypatch):
    monkeypatch.setattr("jobs.run.heartbeat._SOONEST_SECONDS", 0.01)
    study, display = saved(folder, [trial("a")]), Display()
    os.utime(beat(study).path, (1, 1))
    with Heartbeat(folder, "study", display) as heartbeat:
        assert Beat.read(heartbeat.file).phase == "planning"
        display.count("translation", 2, 5)
        heartbeat.claim(study)
        wait_until(lambda: Beat.read(heartbeat.file).phase == "preparing", "the claim")
        assert (Beat.read(heartbeat.file).activity, Beat.read(heartbeat.file).references.trials) == (
            "translation: 40%",
            {"a"},
        )
    assert read_drivers(folder) == []


def test_a_storage_that_hangs_or_fails_holds_up_no_run(folder, monkeypatch, capsys):
    study, released = saved(folder, [trial("a")]), threading.Event()

    def write(*_):
        released.wait()
        raise OSError("no route")

    monkeypatch.setattr(Beat, "write", write)
    monkeypatch.setattr("jobs.run.heartbeat._PATIENCE_SECONDS", 0.01)
    with Heartbeat(folder, "study", Display()) as heartbeat:
        heartbeat.begin(study, study.trials)
        heartbeat.on_progress("a", Progress(0.5))
        heartbeat.on_end("a", failed=False)
        released.set()
        wait_until(lambda: "may look dead to others: no route" in capsys.readouterr().err, "the note")


def test_a_run_waits_for_a_removal(folder, monkeypatch, capsys):
    removal = beat(saved(folder, [trial("a")]), "removing")
    monkeypatch.setattr(time, "sleep", lambda _: removal.remove())
    with Heartbeat(folder, "other", Display()):
        assert not removal.exists() and "Waiting for the removal of study" in capsys.readouterr().err


def test_a_real_run_shows_its_queue_refuses_removal_and_is_dead_once_killed(lab, shared_ray, ask, command_line):
    def has_a_time_left():
        listed = ask(lab.storage, "list")["experiments"]
        return listed and listed[0]["counts"]["running"] and listed[0]["seconds_left"]

    with lab.start("run", "ordering.yaml", "seeds=[0,1,2]", "train.max_steps=99999", environment=shared_ray) as run:
        run.wait_for(has_a_time_left, "a time left")
        assert ask(lab.storage, "status", "tiny")["counts"]["queued"] >= 1
        status, _, notes = command_line("remove", "tiny", "--yes", "--storage", lab.storage)
        assert status == 2 and "tiny is running on" in notes
    (file,) = lab.storage.glob("drivers/*.json")
    os.utime(file, (1, 1))
    answer = ask(lab.storage, "status", "tiny")
    assert (answer["status"], answer["counts"]["unfinished"]) == ("dead", 3)
