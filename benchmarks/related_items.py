"""How often the report's test finds a difference on items that share sentences: python -m benchmarks.related_items"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from corpora.user_code import find_code
from tests.simulated_runs import compare_accuracy, compare_own_metric, related_items

RUNS, GROUPS, ITEMS = 400, 40, 300
# The share of crossing pairs, the sd of a system's luck with a group, and the true difference in margin.
CASES = ((0.0, 1.0, 0.0), (0.8, 1.0, 0.0), (0.8, 0.0, 0.0), (0.8, 0.0, 0.3))
METRICS = """from statistics import median as middle
def right(predictions, gold): return sum(margin > 0 for margin in predictions) / len(gold)
def median(predictions, gold): return middle(predictions)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mine.py").write_text(METRICS)
        own = {name: find_code(f"mine:{name}", [Path(folder)]) for name in ("right", "median")}
    tests = {"built-in accuracy": compare_accuracy}
    tests |= {f"mine:{name}": partial(compare_own_metric, code) for name, code in own.items()}
    print(f"| Crossing | Luck sd | Difference | {' | '.join(tests)} |")
    print("|---" * (3 + len(tests)) + "|")
    for crossing, sharing, gain in CASES:
        rng = np.random.default_rng(0)
        runs = [related_items(rng, GROUPS, ITEMS, crossing, sharing, gain) for _ in range(RUNS)]
        shares = [np.mean([test(*run, rng).p < 0.05 for run in runs]) for test in tests.values()]
        print(f"| {crossing:.0%} | {sharing:g} | {gain:g} | {' | '.join(f'{one:.1%}' for one in shares)} |", flush=True)


if __name__ == "__main__":
    main()
