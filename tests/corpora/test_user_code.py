"""A user's `module:name`: how it is found, hashed, carried to another process, and blamed."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import corpora
from corpora import InputError
from corpora.user_code import find_code, stored_code

IDEAS = "import json\nfrom helpers.sums import BASE\n\n\ndef add(x):\n    return BASE + x\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ideas.py").write_text(IDEAS)
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers" / "sums.py").write_text("from . import parts\nBASE = parts.ONE\n")
    (tmp_path / "helpers" / "parts.py").write_text("ONE = 1\n")
    (tmp_path / "unused.py").write_text("")
    return tmp_path


def test_an_edit_of_any_imported_module_gives_other_code_and_both_versions_run_side_by_side(folder):
    first = find_code("ideas:add", [folder])
    (folder / "unused.py").write_text("2")
    assert find_code("ideas:add", [folder]).digest == first.digest
    (folder / "helpers" / "parts.py").write_text("ONE = 10\n")
    second = find_code("ideas:add", [folder])
    assert second.digest != first.digest
    assert (first.load()(1), second.load()(1)) == (2, 11)
    assert not {"ideas", "helpers"} & set(sys.modules)


def test_a_helper_in_another_folder_counts_too(folder, monkeypatch):
    (folder / "specs").mkdir()
    (folder / "specs" / "losses.py").write_text("from widths import WIDTH\n")
    monkeypatch.syspath_prepend(folder)
    versions = []
    for width in (1, 50):
        (folder / "widths.py").write_text(f"WIDTH = {width}\n")
        versions.append(find_code("losses:WIDTH", [folder / "specs"]))
    assert [code.load() for code in versions] == [1, 50] and versions[0].digest != versions[1].digest


def test_a_file_saved_on_windows_is_the_same_code(folder):
    digest = find_code("ideas:add", [folder]).digest
    (folder / "ideas.py").write_bytes(IDEAS.replace("\n", "\r\n").encode("utf-8-sig"))
    assert find_code("ideas:add", [folder]).digest == digest


def test_it_runs_in_a_process_that_lacks_the_files(folder):
    pickled = pickle.dumps(find_code("ideas:add", [folder]))
    (folder / "ideas.py").unlink()
    command = [sys.executable, "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer).load()(4))"]
    assert subprocess.check_output(command, input=pickled, cwd=Path(corpora.__file__).parents[1]) == b"5\n"


def test_saved_code_is_the_same_and_runs_only_if_trusted(folder):
    code = find_code("ideas:add", [folder])
    code.save(folder / "model")
    assert stored_code("ideas:add", folder / "model", trust_code=True).digest == code.digest
    with pytest.raises(InputError, match="--trust-code"):
        stored_code("ideas:add", folder / "model", trust_code=False)


def test_the_python_path_comes_second_and_a_library_is_known_by_its_version(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    assert find_code("ideas:add", [folder / "helpers"]).load()(0) == 1
    library = find_code("pytest:approx", [folder])
    assert (library.modules, library.version, library.load()) == ((), pytest.__version__, pytest.approx)


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("ideas:add", "def add(x):\n    return 1 / x\n", r"ideas\.py, line 2, in add: ZeroDivisionError"),
        ("ideas:add", "\nimport no_such_thing\n", r"ideas\.py, line 2, in <module>: ModuleNotFoundError"),
        ("ideas:add", "def add(x)\n", r"ideas\.py, line 1: SyntaxError"),
        ("ideas:add", "import sys\nsys.exit(0)\n", r"line 2, in <module>: SystemExit"),
        ("ideas:ad", IDEAS, r"has no ad\. It defines add"),
        ("idea:add", IDEAS, r"there is no idea\.py"),
        ("ideas.add", IDEAS, "Write module:name"),
        ("__main__:add", IDEAS, "Save it in a file"),
    ],
)
def test_a_mistake_points_to_the_users_line(folder, name, source, message):
    (folder / "ideas.py").write_text(source)
    with pytest.raises(InputError, match=message):
        code = find_code(name, [folder])
        with code.calling():
            code.load()(0)
