"""The figure by which a task's trials are judged."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Headline:
    """It picks the best model, seed and point, so it never comes from test data. Higher is better."""

    metric: str
    splits: tuple[str, ...]  # a trial is judged on the first that it has. A later one always ranks below an earlier
    heading: str  # the metric in a table
    noun: str  # and in a sentence
    digits: int
    preferred: str | None = None  # a stricter split, which takes the place of the first where a trial has it

    @property
    def key(self) -> str:
        """Its name in stored files and in MLflow, such as dev_acc."""
        return f"{self.splits[0]}_{self.metric}"

    @property
    def label(self) -> str:
        return f"{'validation' if self.preferred else self.splits[0]} {self.metric}"
