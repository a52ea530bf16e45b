"""What a report leaves alone, and what it records."""

import os
import shutil
import subprocess
import sys
import tomllib

from jobs import provenance
from jobs.results.plans import open_experiment
from jobs.run.publish import publish
from jobs.store.location import Location
from tests.jobs.lab import ROOT


def test_a_report_deletes_only_what_it_wrote_and_nobody_has_edited(stored, monkeypatch):
    lab = stored("format-3")
    experiment, folder = open_experiment(Location(str(lab.storage)), "tiny"), lab.storage / "experiments" / "tiny"

    def report(*names):
        monkeypatch.setattr("jobs.report.page.report_files", lambda *_: dict.fromkeys(names, b"ours"))
        publish(experiment, experiment.records())
        return {file.name: file.read_text() for kind in ("tables", "figures") for file in folder.glob(f"{kind}/*")}

    report("tables/main.tex", "tables/stale.tex", "tables/edited.tex", "figures/stale.svg")
    for name in ("tables/edited.tex", "tables/main-edited.tex", "figures/mine.pdf"):
        (folder / name).write_text("mine")
    expected = {"main.tex": "ours", "edited.tex": "mine", "main-edited.tex": "mine", "mine.pdf": "mine"}
    assert report("tables/main.tex") == expected
    (folder / "report-files.json").write_text("{")
    assert report() == expected


def test_a_report_keeps_each_edit_of_a_file_that_it_replaces_and_says_where(stored, monkeypatch):
    lab, notes = stored("format-3"), []
    experiment, tables = open_experiment(Location(str(lab.storage)), "tiny"), lab.storage / "experiments/tiny/tables"
    for ours, edit in ((b"1", None), (b"2", "mine"), (b"2", "mine too"), (b"3", None), (b"4", None)):
        monkeypatch.setattr("jobs.report.page.report_files", lambda *_, ours=ours: {"tables/main.tex": ours})
        publish(experiment, experiment.records(), notes.append)
        assert (tables / "main.tex").read_bytes() == ours
        if edit:
            (tables / "main.tex").write_text(edit)
    kept = {file.read_text(): str(file) for file in tables.glob("main.edited-*.tex")}
    assert len(kept) == len(notes) == 2 and kept["mine"] in notes[0] and kept["mine too"] in notes[1]


def test_a_notebooks_backend_does_not_keep_a_driver_from_drawing():
    script = "import jobs.startup; jobs.startup.prepare_driver(); import matplotlib"
    environment = os.environ | {"MPLBACKEND": "ipympl"}
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment).returncode == 0


def test_the_hash_of_the_source_covers_every_package(tmp_path, monkeypatch):
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["root_packages"]
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    monkeypatch.setattr(provenance, "_ROOT", tmp_path)
    hashes = set()
    for package in packages:
        (tmp_path / package).mkdir()
        (tmp_path / package / "module.py").write_text(package)
        hashes.add(provenance.code_version()["source"])
    assert len(hashes) == len(packages) == 5
