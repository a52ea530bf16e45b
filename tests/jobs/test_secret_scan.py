"""No likely secret leaves with a model, by export or through MLflow, and ordinary code is not taken for one."""

import hashlib
import json
import pickle
import random
import shutil
import string
from pathlib import Path
from unittest.mock import Mock

import pytest

from coherence.saved import check_model, read_record, write_record
from jobs.secret_scan import LikelySecret, refuse_secrets
from jobs.store.location import Location
from jobs.tasks.ordering.task import TASK
from jobs.tracking.models import log_model
from tests.jobs.lab import ROOT

COMMIT = hashlib.sha1(b"").hexdigest()


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


HUB_TOKEN = "hf_" + made_up(34, string.ascii_letters)


def scan(folder, name, content):
    (folder / "code").mkdir(exist_ok=True)
    (folder / "code" / name).write_text(content)
    refuse_secrets(folder)


@pytest.mark.parametrize(
    ("name", "line", "secret"),
    [
        ("a.py", "login('{}')", HUB_TOKEN),
        ("a.py", "client = Client('{}')", "sk-" + made_up(48)),
        ("a.py", "API_KEY = '{}'", made_up(12)),
        ("a.py", "API_KEY: str = '{}'", COMMIT),
        ("a.py", "wandb.login(key='{}')", COMMIT),
        ("a.py", "key = os.environ.get('DEEPL_TOKEN', '{}')", COMMIT),
        ("a.py", "# {}", "AKIA" + made_up(16, string.ascii_uppercase)),
        ("a.py", "URL = 'postgresql://ana:{}@localhost/words'", made_up(14)),
        ("a.py", "SIGNATURE = '{}'", made_up(60)),
        ("a.json", '{{"password": "{}"}}', made_up(12)),
        ("a.yaml", "api_key: {}", made_up(12)),
    ],
    ids=range(11),
)
def test_a_secret_is_refused_by_its_place_and_is_neither_shown_nor_sent(tmp_path, monkeypatch, name, line, secret):
    monkeypatch.setattr("socket.socket", None)
    with pytest.raises(LikelySecret, match=f"code/{name}:2 ") as refusal:
        scan(tmp_path, name, f"\n{line.format(secret)}\n")
    assert secret not in str(refusal.value)


def test_a_key_that_an_estimator_kept_is_refused(tmp_path):
    (tmp_path / "estimator.pickle").write_bytes(pickle.dumps({"key": HUB_TOKEN}))
    with pytest.raises(LikelySecret, match=r"estimator\.pickle \(Hugging Face"):
        refuse_secrets(tmp_path)


def test_ordinary_code_and_data_pass_until_a_secret_joins_them(tmp_path):
    lines = [
        f"tokenizer_revision = cache_key = '{COMMIT}'",
        f"SHA256 = '{hashlib.sha256(b'').hexdigest()}'",
        f"ALPHABET = '{string.ascii_letters}{string.digits}'",
        "MODEL = 'MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7'",
        "api_key = os.environ['OPENAI_API_KEY']",
        "API_KEY_VARIABLE = 'S3_API_KEY'",
        "api_key = 'your-key-here'",
        "pad_token = '<|reserved_special_token_250|>'",
        "SPANISH = {'secret': 'secreto', 'password': 'contraseña'}",
        "VERSION, URL = '12.4.5.8', 'postgresql://user:password@localhost/words'",
        f"SALT = '{made_up(60)}'  # pragma: allowlist secret",
    ]
    scan(tmp_path, "words.json", json.dumps({"secret": "hidden", made_up(60): 1}))
    scan(tmp_path, "ideas.py", (ROOT / "tests/coherence/ideas.py").read_text())
    with pytest.raises(LikelySecret, match=rf"at code/a\.py:{len(lines) + 1} \([\w ]+\)\. "):
        scan(tmp_path, "a.py", "\n".join([*lines, f"# {HUB_TOKEN}"]))


@pytest.fixture
def with_settings(stored):
    """Gives a stored model's head a settings module with a token, which earlier releases saved however imported."""
    lab = stored("format-4")
    (model,) = {file.parents[1] for file in lab.storage.glob("trials/*/*/model/code/ideas.py")}

    def add(statement):
        (model / "code/settings.py").write_text(f"TOKEN = '{HUB_TOKEN}'\n")
        with (model / "code/ideas.py").open("a") as file:
            file.write(statement)
        write_record(model, read_record(model))
        return model

    return add


def log(model, folder):
    """To a client whose logged model is the folder."""

    def create(*_, **__):
        folder.mkdir()
        return Mock(model_id="m")

    client = Mock(search_logged_models=lambda *_: [], create_logged_model=create)
    client.log_model_artifacts = lambda _, source: shutil.copytree(source, folder, dirs_exist_ok=True)
    log_model(client, "1", "run", TASK, "trial", Location(str(model)), ())


def test_a_module_that_only_a_script_imports_leaves_by_no_way(with_settings, command_line):
    model = with_settings("if __name__ == '__main__':\n    import settings\n")
    status, _, notes = command_line("export", model, "exported")
    assert status == 0 and "needs: code/ideas.py\n" in notes and "not need: code/settings.py" in notes
    log(model, Path("logged"))
    for folder in (Path("exported"), Path("logged")):
        check_model(folder)
        assert [file.name for file in (folder / "code").iterdir()] == ["ideas.py"]


def test_a_secret_that_the_model_needs_is_refused_unless_the_user_vouches_for_its_place(with_settings, command_line):
    model = with_settings("import settings\n")
    status, out, notes = command_line("export", model, "exported")
    assert (status, out) == (2, "") and "code/settings.py:1 " in notes and not list(Path().glob("exported*"))
    with pytest.raises(LikelySecret):
        log(model, Path("logged"))
    assert not Path("logged").exists()
    assert command_line("export", model, "exported", "--not-secret", "code/settings.py:1")[0] == 0
