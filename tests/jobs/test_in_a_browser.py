"""MLflow's comparison and the report of made-up results, in Chromium on a laptop's screen."""

import json
import shutil
import urllib.request
from contextlib import suppress
from dataclasses import replace
from statistics import fmean, stdev
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from jobs.report.page import report_files
from jobs.store.job_files import Failure, JobFiles, Pause
from jobs.store.location import Location
from jobs.tracking.backend import TrackingBackend
from jobs.tracking.runs import Runs
from tests.jobs.lab import PATIENCE, Lab, free_port
from tests.jobs.made_up import finish
from tests.jobs.made_up_grid import finish_with, planned
from tests.jobs.report.papers import ordering_paper, paraphrase_paper

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

REPORT = "<p>What was found</p>"
WINDOW = {"width": 1280, "height": 720}
LOOPBACK_ONLY = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]  # for addresses too
SEEDS = range(25)  # so that the four rows have over the 100 runs that MLflow loads at a time
# Each row's mean test accuracy. It is in neither the order of the plan nor that of the dev accuracies.
MEANS = {"bert / ours": 61, "bert / as in the paper, but longer": 48, "roberta / ours": 55}
MEANS["roberta / as in the paper, but longer"] = 70


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=LOOPBACK_ONLY)


@pytest.fixture
def page(browser):
    """A first visit's, which fails its test on a script's error."""
    errors = []
    with browser.new_context(viewport=WINDOW) as context:
        context.set_default_timeout(1000 * PATIENCE / 5)
        expect.set_options(timeout=1000 * PATIENCE / 5)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def accuracies(mean):
    return [mean + (seed - 12) * mean / 64 for seed in SEEDS]


def finished_grid(storage):
    variants = {"ours": "best", "as in the paper, but longer": "paper"}
    grid = planned(storage, "grid", models=("bert", "roberta"), variants=variants, seeds=SEEDS)
    for trial in grid.trials:
        acc = accuracies(MEANS[f"{trial.model} / {trial.variant}"])[trial.seed]
        finish(JobFiles(storage, trial.id), {"dev": {"acc": 100 - acc}, "test": {"acc": acc}})
    return grid


def search_under_way(storage):
    """Its points have finished, failed, been pruned, and started."""
    search = planned(storage, "search", seeds=(0,), points=[{"remove": share} for share in (0, 10, 20, 30)])
    done, failed, pruned, running = search.trials
    finish_with(search, done, 60)
    JobFiles(storage, failed.id).fail(Failure("out of memory", ""))
    JobFiles(storage, pruned.id).record_pause(Pause(1, 20.0, 1.0, []), search.primary_metric)
    return replace(search, trials=[done, failed, replace(pruned, stop=1, pruned=True), running])


@pytest.fixture(scope="module")
def links(tmp_path_factory):
    """What `sentlab ui` prints, by the experiment's name."""
    lab, port = Lab(tmp_path_factory.mktemp("ui")), free_port()
    storage = Location(str(lab.storage))
    for experiment in (finished_grid(storage), search_under_way(storage)):
        runs = Runs(TrackingBackend.of(storage), experiment)
        runs.plan(experiment, experiment.records())
        runs.show_plan()
        if experiment.name == "grid":
            (attachments := tmp_path_factory.mktemp("attachments")).joinpath("report.html").write_text(REPORT)
            runs.reconcile(attachments)
    runs.start(experiment.trials[-1])

    def answers():
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}"):
            return True

    with lab.start("ui", "--port", port) as server:
        server.wait_for(answers, "its first answer")
        yield dict(line.split(": ") for line in server.stdout.splitlines() if ": http" in line)


def column(page, name):
    return page.locator(f'.ag-cell[col-id="{name}"]')


def read(cells):
    """Returns the cells' texts from top to bottom, which is not their order in the page."""
    return [cell.inner_text().strip() for cell in sorted(cells.all(), key=lambda cell: cell.bounding_box()["y"])]


def check_ranking(page):
    means, deviations = column(page, "metrics.`test_acc`"), column(page, "metrics.`test_acc_sd`")
    names = page.locator(".ag-cell").get_by_role("link", name="grid: ")
    for cells in (means, deviations, names):
        expect(cells).to_have_count(len(MEANS))
        for cell in cells.all():
            expect(cell).to_be_in_viewport(ratio=0.99)
    ranked = sorted(MEANS, key=MEANS.get, reverse=True)
    assert read(names) == [f"grid: {row} / day" for row in ranked]
    assert list(map(float, read(means))) == pytest.approx([fmean(accuracies(MEANS[row])) for row in ranked])
    assert list(map(float, read(deviations))) == pytest.approx([stdev(accuracies(MEANS[row])) for row in ranked])


def test_a_grids_link_shows_test_accuracies_best_first_also_after_a_reload_and_after_back(page, links):
    page.goto(links["grid"])
    check_ranking(page)
    page.reload()
    check_ranking(page)
    page.get_by_role("link", name="grid: bert / ours / day").click()
    expect(page.get_by_text("About this run")).to_be_visible()
    page.go_back()
    check_ranking(page)


def test_a_search_under_way_shows_its_best_point_first_and_what_became_of_the_others(page, links):
    page.goto(links["search"])
    points = column(page, "metrics.`point_dev_acc`")
    expect(points).to_have_count(4)
    assert read(points)[0] == "60"
    runs = page.locator(".ag-cell").get_by_role("link", name="search: ")
    addresses = {run.inner_text(): run.evaluate("link => link.href") for run in runs.all()}
    for share, status in {10: "Failed", 20: "Killed", 30: "Running"}.items():
        (address,) = (address for name, address in addresses.items() if str(share) in name)
        page.goto(address)
        expect(page.get_by_text(status, exact=True)).to_be_visible()


def ask(links, path, body=None, **headers):
    address, sent = f"http://{urlsplit(links['grid']).netloc}/{path}", body and json.dumps(body).encode()
    request = urllib.request.Request(address, sent, {"Content-Type": "application/json", **headers})
    with urllib.request.urlopen(request) as answer:
        return answer.read().decode()


def grids_own_run(links, **headers):
    search = {"experiment_ids": ["1"], "filter": "attributes.run_name = 'grid'"}
    (run,) = json.loads(ask(links, "ajax-api/2.0/mlflow/runs/search", search, **headers))["runs"]
    return run["info"]["run_id"]


@pytest.mark.parametrize("headers", [{"Host": "other.example"}, {"Origin": "http://other.example"}])
def test_the_server_refuses_a_request_of_another_site(links, headers):
    with pytest.raises(HTTPError, match="403"):
        grids_own_run(links, **headers)


def test_the_server_gives_the_report(links):
    assert ask(links, f"get-artifact?path=report.html&run_uuid={grids_own_run(links)}") == REPORT


@pytest.mark.parametrize("paper", [ordering_paper, paraphrase_paper])
def test_a_report_opens_on_its_findings_unfolds_fits_the_window_and_draws_its_plots(page, tmp_path, paper):
    (file := tmp_path / "report.html").write_bytes(report_files([paper(Location(str(tmp_path)))])["report.html"])
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(file.as_uri())
    assert [url for url in requested if not url.startswith("data:")] == [file.as_uri()]  # so none can fail

    expect(page.get_by_text("by validation is")).to_be_in_viewport()
    expect(page.locator("table").first).to_be_in_viewport()
    folded = [one.get_attribute("id") for one in page.locator("body > details:not([open])").all()]
    assert folded
    for name in folded:
        part = page.locator(f"#{name} figure").first
        expect(part).to_be_hidden()
        page.locator(f"#{name} > summary").click()
        expect(part).to_be_visible()

    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
    plots = page.locator("img").all()
    assert plots
    for plot in plots:
        assert plot.evaluate("plot => plot.decode().then(() => plot.naturalWidth > 0 && plot.width > 200)")
