import re
from dataclasses import replace

from jobs.report.plots import styled
from jobs.report.search import heat_map
from jobs.results.best import Standing
from jobs.store.job_files import Pause, Result
from jobs.store.records import TrialRecord
from jobs.store.trials import Trial
from jobs.tasks.ordering.task import TASK


def record(acc):
    pruned = TrialRecord(
        Trial("", "m", "", 0, {}, 1, 1, pruned=True), "", TASK.primary_metric, pause=Pause(1, 1, 1, [])
    )
    return replace(pruned, result=Result({"dev": {"acc": acc}}, None, None)) if acc else pruned


def labels(spec, tried):
    """`tried` has each point's values and its score, or None if it was pruned."""
    points = [
        Standing(
            "m",
            dict(zip(spec, values, strict=True)),
            (record(acc),),
        )
        for values, acc in tried
    ]
    with styled():
        drawn = heat_map("name", "m", points, points[0], spec)
    assert b"<image" not in drawn.svg
    return re.findall(r">([^<>]+)</text>", drawn.svg.decode()), drawn.caption


def test_a_grid_shows_each_score_or_why_there_is_none():
    found, _ = labels({"remove": [0, 25], "clip": [1, None]}, [((0, 1), 61.24), ((0, None), 50.5), ((25, 1), None)])
    assert {"61.2", "50.5", "pruned", "null", "remove", "clip"} <= set(found)


def test_a_range_is_labelled_from_end_to_end_and_a_hidden_setting_is_named():
    spec = {
        "learning_rate": {"low": 1e-5, "high": 2e-4, "log": True},
        "remove": {"low": 0, "high": 100},
        "clip": [1, 2],
    }
    found, caption = labels(spec, [((2.1e-5, 40, 1), 60), ((8e-5, 45, 2), None)])
    assert {"1e-05", "0.0002", "0", "100"} <= set(found) and "also differ in clip" in caption
