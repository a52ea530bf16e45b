"""The paper's Figure 1, drawn from results as JSON holds them."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from paraphrase.systems.catalogue import SCORES


def density_figure(densities: Mapping[str, Mapping[str, Any]]) -> Figure:
    """`densities` maps one or more score features to the fields of their `Density`."""
    panels = [(title, densities[feature]) for feature, title in SCORES.items() if feature in densities]
    figure = Figure(figsize=(max(4.5, 3.4 * len(panels)), 3.1), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, density) in zip(row, panels, strict=True):
        for field, label, colour, dashes in (
            ("others", "Not a paraphrase", "#D55E00", "--"),
            ("paraphrases", "Paraphrase", "#0072B2", "-"),
        ):
            axes.plot(density["scores"], density[field], dashes, color=colour, label=label)
            axes.fill_between(density["scores"], density[field], color=colour, alpha=0.2, linewidth=0)
        axes.set(xlabel=title, xlim=(min(0, density["scores"][0]), 1), ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set_ylabel("Density")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure
