"""All that the golden files leave out: times, costs, hosts, paths, random ids, versions and commit hashes."""

import csv
import io
import re

MASK = "*"
# Keys of JSON, MLflow's metrics and tags, and columns of frames and tables. A null stays, as it is no measurement.
KEYS = re.compile(
    r"(\w*train_)?seconds(_sd)?|documents_per_second(_sd)?|[cg]pu_hours(_sd)?|started|ended|createdAt"
    r"|training seconds|documents a second"
    r"|host|node|process|hardware|platform"
    r"|sentlab|commit|source hash|[Pp]ython|libraries"
    r"|sentlab\.row"  # a hash of the storage's path
)
PATTERNS = {
    r"outputs-[0-9a-f]{8}": "outputs-*",
    r"\b(m-)?[0-9a-f]{32}(?=/artifacts)": "*",  # MLflow's runs and models
    r"(?<=history/)[0-9a-f]{16}": "*",  # a hash of paths
    r"(?<=inputs/models/[0-9a-f]{40}-)[0-9a-f]{8}": "*",
    r"\d{20}-[0-9a-f]{12}(-merged)?(?=\.parquet)": "*",  # how the feature cache is cut into files depends on timing
    r"(?<=finished )[0-9a-f]{16}(?= \{LAB\})": "*",  # a hash of the random folders of a trial's scorings
}


class Masks:
    def __init__(self, lab):
        self._folder = str(lab.folder)
        # The id of a scoring on an extra test set is a hash of its model's random folder. No experiment names it.
        named = "".join(file.read_text() for file in lab.storage.glob("experiments/*/*.json"))
        self._scorings = [trial.name for trial in lab.storage.glob("trials/*") if trial.name not in named]

    def text(self, text):
        text = text.replace(self._folder, "{LAB}")
        for scoring in self._scorings:
            text = text.replace(scoring, "scoring-*")
        for pattern, replacement in PATTERNS.items():
            text = re.sub(pattern, replacement, text)
        return text

    def value(self, value, key="", parent=""):
        if isinstance(value, dict):
            return {name: self.value(inner, name, key) for name, inner in value.items()}
        if isinstance(value, list):
            return [self.value(inner, key, parent) for inner in value]
        is_masked = KEYS.fullmatch(key) or parent == "libraries" or (parent, key) == ("environment", "source")
        if is_masked and value not in (None, ""):
            return MASK
        return self.text(value) if isinstance(value, str) else value

    def table(self, rows):
        head, *body = rows
        keys = dict(enumerate(head))
        return [head, *([self.value(cell, keys.get(index, "")) for index, cell in enumerate(row)] for row in body)]

    def csv(self, text):
        masked = io.StringIO()
        csv.writer(masked).writerows(self.table(list(csv.reader(io.StringIO(text)))))
        return masked.getvalue().splitlines()

    def metrics(self, histories, is_row):
        """Takes and gives lists of [step, value], by name."""
        for name, history in histories.items():
            if name == "step/items_a_second":  # only a trial that lasts some seconds has it
                continue
            if name.startswith("step/"):  # the clock decides which steps are logged
                yield name, MASK
            else:  # a row is logged anew as its seeds end, in any order
                yield name, [[step, self.value(value, name)] for step, value in history[-1 if is_row else 0 :]]
