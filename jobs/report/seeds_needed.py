"""How many seeds the bootstrap's test would need to support a difference of the size seen, on the same items.

With n seeds of each system, the seeds' share of the variance is that of one seed over n. The items' share has a part
that lasts, and each seed's own noise over n. The bootstrap meets that noise twice: in the mean over seeds when it
draws items, and between the seeds on the items drawn.
"""

import numpy as np
from scipy.special import stdtrit

from jobs.report.table import Cell, Number
from jobs.results.bootstrap import Difference

_POWER = 0.8
_MOST = 100
SEEDS_NOTE = (
    f'"Seeds needed" is about how many of each side would support the difference seen {_POWER:.0%} of the time, if it '
    "is real. It is rough, as it comes from the seeds at hand. "
    '"More seeds can\'t" means that the choice of items alone leaves too much error: add test data.'
)


def seeds_cell(found: Difference, alpha: float) -> Cell:
    """`alpha` is the level that the uncorrected p-value has to reach."""
    if found.single_seed:
        return "unknown with one seed"
    spread = found.spread
    of_items = stdtrit(max(1, spread.items - 1), 1 - alpha / 2) ** 2
    if found.value**2 <= of_items * spread.lasting + 1e-18 or spread.least_p >= alpha:
        return "more seeds can't"

    seeds = np.arange(spread.seeds + 1, _MOST + 1)
    one_seed = sum(spread.between_seeds)
    systems = one_seed**2 / sum(part**2 for part in spread.between_seeds) if one_seed else 1.0
    freedom = systems * (seeds - 1)  # Welch's
    of_seeds = stdtrit(freedom, 1 - alpha / 2) ** 2
    margin = np.sqrt(of_seeds * one_seed / seeds + of_items * (spread.lasting + 2 * spread.noise / seeds))
    bad_luck = stdtrit(freedom, _POWER) * np.sqrt(one_seed / seeds)
    enough = seeds[margin + bad_luck < abs(found.value)]
    return Number(int(enough[0]), 0) if len(enough) else f"over {max(_MOST, spread.seeds)}"
