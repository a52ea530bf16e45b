import gzip
import hashlib
import io
import json

import pytest

from corpora import Document, InputError, read_documents, read_pairs
from tests.loopback import serving


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def test_each_text_file_of_a_folder_is_a_document(tmp_path):
    files = {
        "10.txt": "Abstract\nOne.\nTwo.\n",
        "2.txt.gz": gzip.compress(b"We met. We ate.\n\nWe left."),
        "3.txt": "",
        ".hidden": b"\0",
    }
    corpus = read_documents(fill(tmp_path, {**files, "README.md": "About."}))
    assert corpus.items == (Document("2", ("We met.", "We ate.", "We left.")), Document("10", ("One.", "Two.")))
    assert corpus.skipped == {"file that is not data": 2, "empty file": 1, "title": 1}


def test_a_glob_keeps_the_ids_of_its_files_apart(tmp_path):
    fill(tmp_path, {"a [1].csv": "text1,text2\nA b.,C d.\n", "b.csv": "text1,text2\nE f.,G h.\n", "c.txt": "Other."})
    assert [pair.id for pair in read_pairs(tmp_path / "*.csv").items] == ["1:1", "2:1"]
    assert read_pairs(tmp_path / "a [1].csv").items[0].text1 == "A b."
    with pytest.raises(InputError, match="no file matches"):
        read_pairs(tmp_path / "*.tsv")


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("Sí. <eos> No.".encode("utf-16"))))
    assert read_documents("-").items == (Document("1", ("Sí.", "No.")),)


def test_a_list_of_ids_gives_the_files_beside_it(tmp_path):
    texts = {"txt_tokenized/a7.txt": "we met .\nwe ate .\n", "txt_tokenized/P07-1": "it fell .\n\nit broke ."}
    fill(tmp_path, {**texts, "split/train": "P07-1\n7\n", "split/test": "7\n8\n"})
    assert read_documents(tmp_path / "split" / "train").items == (
        Document("P07-1", ("it fell .", "it broke .")),
        Document("7", ("we met .", "we ate .")),
    )
    with pytest.raises(InputError, match=r"line 2: .*no file for the id '8'"):
        read_documents(tmp_path / "split" / "test")
    with pytest.raises(InputError, match="several splits"):
        read_documents(tmp_path)


def test_files_of_a_data_set_on_the_hub(tmp_path, monkeypatch, parquet):
    from huggingface_hub import constants

    files = {f"es/{name}.parquet": parquet([{"text1": name, "text2": "B."}]) for name in ("test", "train-0", "train-1")}
    listing = [{"type": "file", "path": name, "size": len(content), "oid": "0"} for name, content in files.items()]

    def answer(path):
        if path.startswith("/api/datasets/me/mine/tree/main"):
            return 200, {}, json.dumps(listing).encode()
        if content := files.get(path.removeprefix("/datasets/me/mine/resolve/main/")):
            return 200, {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha1(content).hexdigest()}, content
        return 404, {}, b""

    with serving(answer) as address:
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path)}
        for name, value in {**settings, "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}.items():
            monkeypatch.setattr(constants, name, value)
        assert [p.text1 for p in read_pairs("hf://datasets/me/mine/es/train-*").items] == ["train-0", "train-1"]
        assert [p.text1 for p in read_pairs("hf://datasets/me/mine/es/test.parquet").items] == ["test"]
        with pytest.raises(InputError, match=r"add the path or glob.*es/test\.parquet"):
            read_pairs("hf://datasets/me/mine")
        with pytest.raises(InputError, match="does not give it"):
            read_pairs("hf://datasets/me/other")
