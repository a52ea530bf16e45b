from corpora.files import folder_hash
from corpora.pretrained import has_revision, resolve


def test_a_folders_revision_is_that_of_its_model_files_and_a_stored_one_holds_until_those_change(tmp_path):
    (tmp_path / "config.json").write_text('{"size": 1}')
    bare = folder_hash(tmp_path)
    (tmp_path / "README.md").write_text("Mine.")
    with_readme = folder_hash(tmp_path)  # as earlier releases pinned it
    (tmp_path / "LICENSE").write_text("Free.")
    assert resolve(str(tmp_path)).revision == bare != with_readme
    assert has_revision(tmp_path, bare) and has_revision(tmp_path, with_readme)
    (tmp_path / "config.json").write_text("{}")
    assert not has_revision(tmp_path, bare) and not has_revision(tmp_path, with_readme)
