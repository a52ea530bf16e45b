"""Which revision a model folder gets, where earlier releases hashed all of its files."""

import shutil

import pytest

from corpora.files import folder_hash
from corpora.pretrained import folder_revisions, resolve
from jobs.plan.revisions import stored_revisions
from jobs.store.location import Location


@pytest.mark.parametrize("planned", [True, False])
def test_a_stored_revision_with_a_readme_holds_until_the_model_changes(stored, planned):
    lab = stored("format-1")
    folder, storage = lab.folder / "models" / "source", Location(str(lab.storage))
    bare = folder_hash(folder)
    (folder / "README.md").write_text("Mine.")
    with_readme = folder_hash(folder)
    assert resolve(str(folder), stored_revisions(storage, "pairs")).revision == bare

    for file in lab.storage.rglob("*.json"):
        file.write_text(file.read_text().replace(bare, with_readme))
    if not planned:
        shutil.rmtree(lab.storage / "experiments")
    (folder / "LICENSE").write_text("Free.")
    assert resolve(str(folder), stored_revisions(storage, "pairs")).revision == with_readme
    (folder / "config.json").write_text("{}")
    assert not {bare, with_readme} & set(folder_revisions(folder))
