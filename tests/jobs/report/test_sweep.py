"""The report and MLflow show a sweep's metric against its value."""

import json
from dataclasses import replace
from statistics import fmean

import pytest

from jobs.api.results import data_frame
from jobs.registry import task_of
from jobs.report import sweep
from jobs.report.plots import saved, styled
from jobs.store.job_files import Failure
from jobs.store.location import Location
from jobs.tracking.contents import rows_of, view_tags
from tests.jobs.report.papers import as_answers, ordering_paper


def swept(folder, key, values):
    """The variant a is the better, and each gets better from value to value."""
    noise = {
        f"{given}, {key} {value}": factor / (1 + place)
        for given, factor in {"a": 1, "b": 3}.items()
        for place, value in enumerate(values)
    }
    experiment, records = ordering_paper(Location(str(folder)), variants=noise, seeds=2, reference=None, far_size=2)
    spec = {**experiment.spec, "sweep": {key: values}, "variants": {"a": None, "b": None}}
    return replace(experiment, spec=spec, variants=dict.fromkeys(noise, spec)), records


@pytest.mark.parametrize(
    ("key", "values", "xs", "scale"),
    [("limit.train", [1000, 10, 100], [1000, 10, 100], "log"), ("recipe", ["fast", "$<b>"], [0, 1], "linear")],
)
def test_each_given_variant_is_a_line_through_its_rows_means(tmp_path, monkeypatch, key, values, xs, scale):
    experiment, records = swept(tmp_path, key, values)
    records[-2:] = [replace(record, result=None, failure=Failure("full", "")) for record in records[-2:]]
    drawn = []
    monkeypatch.setattr(sweep, "saved", lambda *given: drawn.extend(given[2:]) or saved(*given))
    with styled():
        plot, table = sweep.sweep_parts(experiment, records, "")
    figure, lines = drawn
    means = [
        fmean(one.metrics_on("test")["acc"] for one in records if one.trial.variant == f"a, {key} {value}")
        for value in values
    ]
    assert dict(lines["bert / a"].get_xydata()) == dict(zip(xs, means, strict=True))
    assert len(lines["bert / b"].get_xdata()) == len(values) - 1 and "failed, 0 of 2" in plot.caption
    assert figure.axes[0].get_xscale() == scale
    ours = data_frame(table).query("model == 'bert / a'")
    assert (list(ours[key]), list(ours["near test Acc"])) == (values, means)


def test_mlflow_charts_the_test_metric_against_a_param_of_each_row(tmp_path):
    experiment, records = swept(tmp_path, "limit.train", [10, 100])
    view = next(iter(view_tags(task_of(experiment), experiment, records, 0).values()))
    (chart,) = json.loads(json.loads(view)["state"])["compareRunCharts"]
    assert chart["yaxis"]["key"] == "test_acc"
    assert [row.params[chart["xaxis"]["key"]] for row in rows_of(experiment, records).values()] == ["10", "100"] * 2


def test_answers_have_no_place_on_the_curve_and_a_row_in_mlflow(tmp_path):
    experiment, records = swept(tmp_path, "limit.train", [10, 100])
    records.append(as_answers(records[0]))
    with styled():
        _, table = sweep.sweep_parts(experiment, records, "")
    assert len(table.rows) == 4
    for shown in (records, records[-1:]):
        for view in view_tags(task_of(experiment), experiment, shown, 0).values():
            assert json.loads(json.loads(view)["state"])["selectedColumns"][0] == "metrics.`test_acc`"
    assert "sweep.limit.train" not in list(rows_of(experiment, records).values())[-1].params
