"""How often the report's test finds a difference between two simulated models: python -m benchmarks.comparisons"""

import numpy as np

from tests.simulated_runs import simulate

RUNS = 1000
CASES = ((0, 0.0), (0, 1.0), (0, 10.0), (4, 1.0))  # the true difference, and the sd between seeds


def main() -> None:
    print(f"| Seeds | {' | '.join(f'Difference {gain}, seed sd {sd:g}' for gain, sd in CASES)} |")
    print("|---" * (1 + len(CASES)) + "|")
    for seeds in (2, 3, 5):
        rng = np.random.default_rng(seeds)
        shares = [
            np.mean([simulate(rng, seeds, sd, gain, documents=400).p < 0.05 for _ in range(RUNS)]) for gain, sd in CASES
        ]
        print(f"| {seeds} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
