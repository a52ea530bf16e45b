"""A user's `module:name`: how it is found, hashed, carried to another process, and blamed."""

import hashlib
import importlib
import json
import pickle
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
from joblib.externals.loky import ProcessPoolExecutor

import corpora
from corpora import InputError
from corpora.user_code import copy_needed_code, find_code, stored_code
from corpora.user_sources import check_library
from jobs.secret_scan import refuse_secrets
from jobs.spec.paths import find_user_code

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


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    importlib.invalidate_caches()


def saved_files(code, folder):
    code.save(folder)
    return {file.relative_to(folder / "code").as_posix() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def on_path(tmp_path_factory, monkeypatch):
    """A folder on the Python path, for a package `kit`."""
    monkeypatch.syspath_prepend(folder := tmp_path_factory.mktemp("path"))
    yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] == "kit"]:
        del sys.modules[name]


@pytest.mark.parametrize("init", [{"kit/__init__.py": ""}, {}])
def test_a_package_on_the_python_path_counts_and_goes_with_the_code(folder, on_path, init):
    write(folder, {"losses.py": "from kit.widths import WIDTH\n"})
    write(on_path, {**init, "kit/widths.py": "from .base import WIDTH\n", "kit/other.py": ""})
    versions = []
    for width in (1, 50):
        write(on_path, {"kit/base.py": f"WIDTH = {width}\n"})
        versions.append(find_code("losses:WIDTH", [folder]))
    assert [code.load() for code in versions] == [1, 50] and versions[0].digest != versions[1].digest
    assert saved_files(versions[0], folder / "model") == {*init, "losses.py", "kit/widths.py", "kit/base.py"}
    assert stored_code("losses:WIDTH", folder / "model", trust_code=True).load() == 1


def test_an_editable_install_counts_under_any_folders_name(folder, monkeypatch):
    class Editable:
        def find_spec(self, name, *_):
            return importlib.util.spec_from_file_location(name, folder / "src/__init__.py") if name == "kit" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Editable()])
    write(folder, {"losses.py": "from kit import WIDTH\n", "src/__init__.py": "WIDTH = 1\n"})
    before = find_code("losses:WIDTH", [folder])
    write(folder, {"src/__init__.py": "WIDTH = 50\n"})
    assert before.digest != find_code("losses:WIDTH", [folder]).digest and before.load() == 1


@pytest.mark.parametrize(
    "files",
    [
        {"kit/__init__.py": "import importlib\nWIDTH = importlib.import_module(f'{__name__}.base').WIDTH\n"},
        {"kit/__init__.py": "from .base import WIDTH\n", f"kit/fast{EXTENSION_SUFFIXES[0]}": ""},
        {"kit/__init__.py": "from .base import WIDTH\nFOLDER = __file__\n"},
        {"kit/__init__.py": "from .base import WIDTH\nfrom importlib.resources import files\n"},
    ],
)
def test_a_package_that_needs_more_than_its_imports_counts_whole_and_stays_in_place(folder, on_path, files):
    write(folder, {"losses.py": "from kit import WIDTH\n"})
    write(on_path, {**files, "kit/base.py": "WIDTH = 1\n"})
    before = find_code("losses:WIDTH", [folder])
    assert before.load() == 1 and saved_files(before, folder / "model") == {"losses.py", "losses.WIDTH.sentlab.json"}
    write(on_path, {"kit/base.py": "WIDTH = 50\n"})
    assert find_code("losses:WIDTH", [folder]).digest != before.digest
    check_library.cache_clear()  # as in a worker that starts now
    with pytest.raises(InputError, match=r"kit is .* not as it was when the run began"):
        before.load()
    copy_needed_code(folder / "model", ["losses:WIDTH"], folder / "exported")
    for model in ("model", "exported"):
        with pytest.raises(InputError, match=r"package kit is .* the model was trained"):
            stored_code("losses:WIDTH", folder / model, trust_code=True).load()


def test_one_name_may_copy_a_part_of_a_package_that_stays_in_place_for_another(folder, on_path):
    write(on_path, {"kit/__init__.py": "", "kit/text.py": "N = 1\n", "kit/lexicon.py": "N, HERE = 2, __file__\n"})
    write(folder, {"a.py": "from kit.text import N\n", "b.py": "from kit import lexicon\nN = lexicon.N\n"})
    for name in ("a:N", "b:N"):
        find_code(name, [folder]).save(folder / "model")
    copy_needed_code(folder / "model", ["a:N", "b:N"], folder / "exported")
    for model in ("model", "exported"):
        assert [stored_code(name, folder / model, trust_code=True).load() for name in ("a:N", "b:N")] == [1, 2]
    refuse_secrets(folder / "exported")


def test_a_saved_model_does_not_ask_for_a_package_that_only_a_script_imports(folder, on_path):
    write(on_path, {"kit/__init__.py": "HERE = __file__\n"})
    write(folder, {"a.py": "N = 1\ndef main():\n    import kit\n"})
    find_code("a:N", [folder]).save(folder / "model")
    (on_path / "kit/__init__.py").unlink()
    assert stored_code("a:N", folder / "model", trust_code=True).load() == 1


@pytest.mark.parametrize(
    "source",
    [
        "from importlib import import_module\nWIDTH = import_module('kit').WIDTH\n",
        "import sys\nsys.path.insert(0, {!r})\nfrom elsewhere import WIDTH\n",
    ],
)
def test_an_import_by_a_call_or_from_an_added_folder_counts(folder, on_path, source):
    write(folder, {"losses.py": source.format(str(on_path / "added"))})
    digests = set()
    for width in (1, 50):
        write(on_path, dict.fromkeys(["kit/__init__.py", "added/elsewhere.py"], f"WIDTH = {width}\n"))
        digests.add(find_user_code("losses:WIDTH", folder, {}).digest)
    sys.modules.pop("elsewhere", None)
    assert len(digests) == 2


def test_code_that_runs_no_such_package_keeps_the_digest_under_which_its_trials_are_stored(folder, on_path):
    source = "import json, numpy, corpora, coherence\nif __name__ == '__main__':\n    import kit, unused\n"
    write(folder, {"losses.py": source})
    write(on_path, {"kit/__init__.py": ""})
    stored = json.dumps(["losses:f", [["losses", source], ["unused", ""]], ""])
    assert find_code("losses:f", [folder]).digest == hashlib.sha256(stored.encode()).hexdigest()[:16]


READER = "from pathlib import Path\n\ndef word():\n    return (Path(__file__).parent / 'lists/a.txt').read_text()\n"


def test_a_named_data_file_counts_and_reaches_a_worker_and_a_saved_model(folder):
    versions = []
    for word in ("one", "two"):
        write(folder, {"words.py": READER, "lists/a.txt": word, "lists/.env": ""})
        versions.append(pickle.loads(pickle.dumps(find_user_code("words:word", folder, {"words:word": ["lists"]}))))
    (folder / "lists/a.txt").unlink()
    assert [code.load()() for code in versions] == ["one", "two"] and versions[0].digest != versions[1].digest
    assert saved_files(versions[0], folder / "model") == {"words.py", "lists/a.txt"}
    stored = stored_code("words:word", folder / "model", trust_code=True)
    assert (stored.load()(), stored.digest) == ("one", versions[0].digest)


def test_a_data_file_that_is_not_named_fails_at_once_and_not_in_the_saved_model(folder):
    write(folder, {"words.py": READER, "lists/a.txt": "one"})
    code = find_user_code("words:word", folder, {})
    with pytest.raises(InputError, match=r"words\.py, line 4.*a\.txt.*code_files"), code.calling():
        code.load()()


def test_a_folder_that_is_added_from_beside_the_file_is_found(folder, on_path):
    source = "import sys, os\nsys.path.insert(0, os.path.dirname(__file__) + '/src')\nfrom kit import WIDTH\n"
    write(folder, {"losses.py": source, "src/kit.py": "WIDTH = 7\n"})
    code = find_user_code("losses:WIDTH", folder, {})
    assert code.load() == 7 and saved_files(code, folder / "model") == {"losses.py", "kit.py"}


def test_code_runs_where_the_cache_cannot_be_written(folder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(folder / "unused.py"))
    write(folder, {"words.py": READER, "lists/a.txt": "elsewhere"})
    assert find_code("words:word", [folder], ["lists"]).load()() == "elsewhere"


def test_its_classes_go_to_joblibs_processes_and_back(folder, on_path):
    write(
        on_path,
        {"kit/__init__.py": "class C:\n    def fit(self):\n        from kit.base import N\n        return self, N\n"},
    )
    write(on_path, {"kit/base.py": "N = 3\n"})
    write(folder, {"fits.py": "from kit import C\n"})
    made = find_code("fits:C", [folder]).load()
    with ProcessPoolExecutor(1) as pool:
        fitted, number = pool.submit(made().fit).result()
    assert (type(fitted), number) == (made, 3)


@pytest.mark.parametrize(
    ("code_files", "message"),
    [
        ({"ideas:add": ["lost.txt"]}, "lost.txt, but there is no such data file"),
        ({"ideas:add": ["../a.txt"]}, "could not go along with the code"),
        ({"ideas:ad": ["a.txt"]}, "ideas:ad, which no module of yours defines"),
    ],
)
def test_a_mistake_in_code_files_is_named(folder, code_files, message):
    with pytest.raises(InputError, match=message):
        find_user_code("ideas:add", folder, code_files)


MAIN = "def main():\n    import settings\n"


@pytest.mark.parametrize(
    ("source", "is_needed"),
    [
        ("if __name__ == '__main__':\n    import settings\n", False),
        ("def main():\n    import settings\nif '__main__' == __name__ and True:\n    main()\n", False),
        ("import typing\nif typing.TYPE_CHECKING:\n    from settings import KEY\n", False),
        ("def loss():\n    import settings\n", False),
        ("if __name__ == '__main__':\n    pass\nelse:\n    import settings\n", True),
        ("def helper():\n    import settings\ndef head():\n    helper()\n", True),
        ("def load_a():\n    import settings\ndef head():\n    globals()['load_' + 'a']()\n", True),
        ("@print\ndef registered():\n    import settings\n", True),
        (f"{MAIN}def head(x):\n    x.eval(), getattr(x, 'text1'), vars(x), x(revision='main')\n", False),
        (f"import click\n@click.command()\n@click.option('-n')\n{MAIN}", False),
        (f"import typer\napp = typer.Typer()\n@app.command()\n{MAIN}", False),
        (f"import typer\napp = typer.Typer()\n@app.command()\n{MAIN}def head():\n    app()\n", True),
        (f"import click\n{MAIN}@click.option('-n', default=main())\ndef other():\n    pass\n", True),
        (f"import sys\n{MAIN}def head(x):\n    getattr(sys.modules[__name__], x)()\n", True),
        (f"import tools\n{MAIN}def head(x):\n    getattr(tools, x)()\n", False),
        (f"import tools\n{MAIN}def head(x):\n    tools.by_name(x)\n", False),
        ("import lazy\ndef head(x):\n    lazy.other(getattr(x, 'main'))\n", False),
        ("import lazy as m\ndef head(x):\n    getattr(m, x)()\n", True),
        ("import lazy, tools\ndef head(x):\n    tools.call(lazy, x)\n", True),
        ("import lazy\ndef head(x):\n    lazy.__dict__[x]()\n", True),
        ("import lazy\ndef head(x):\n    eval(f'lazy.{x}()')\n", True),
        ("from lazy import *\ndef head(x):\n    globals()[x]()\n", True),
    ],
)
def test_a_model_keeps_only_the_modules_that_it_can_import(folder, source, is_needed):
    write(folder, {"heads.py": f"def head():\n    pass\n{source}", "settings.py": "KEY = 1\n", "lazy.py": MAIN})
    write(folder, {"tools.py": "def by_name(x):\n    globals()[x]()\ndef call(m, x):\n    getattr(m, x)()\n"})
    assert ("settings.py" in saved_files(find_code("heads:head", [folder]), folder / "model")) == is_needed


def test_a_module_under_one_of_our_names_is_named(folder):
    write(folder, {"paraphrase.py": "def load():\n    pass\n"})
    with pytest.raises(InputError, match=r"paraphrase\.py can't be used.*Rename"):
        find_code("paraphrase:load", [folder])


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
