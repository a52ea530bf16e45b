import pytest

from coherence.loading import build
from coherence.settings import NetworkSettings
from corpora import Document
from jobs.tasks.ordering import inference as use


@pytest.mark.parametrize("command", [use.ordered, use.rated])
def test_long_input_shows_progress_on_stderr(inputs, capsys, monkeypatch, command):
    monkeypatch.setattr("jobs.terminal._LINE_SECONDS", 0)
    model = build(str(inputs / "encoder"), NetworkSettings(hidden_size=8), seed=0)
    documents = [Document(str(number), ("the cat", "a dog")) for number in range(300)]
    assert len(list(command(model, documents[:20], print))) == 20
    assert capsys.readouterr() == ("", "")
    assert [answer["id"] for answer in command(model, documents, print)] == [one.id for one in documents]
    out, err = capsys.readouterr()
    assert not out and "documents: 300 to do" in err and "documents: 85%" in err
