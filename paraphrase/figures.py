"""The paper's two figures, drawn from results as JSON holds them."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from paraphrase.systems import SCORES, SYSTEMS

# Okabe and Ito's palette, which colour-blind readers can tell apart. The dashes do the same in print.
_COLOURS = ("#E69F00", "#D55E00", "#56B4E9", "#0072B2", "#009E73", "#000000", "#CC79A7")
_DASHES = {"mlp": ":", "logistic": "-", "forest": "--"}


def density_figure(densities: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Figure 1. `densities` maps one or more score features to the fields of their `Density`."""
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


def curve_figure(curves: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Figure 2. `curves` maps one or more systems to the fields of their `LearningCurve`."""
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for system, colour in zip(SYSTEMS.values(), _COLOURS, strict=True):
        if curve := curves.get(system.name):
            style = _DASHES[system.classifier] + ("o" if len(curve["sizes"]) < 10 else "")
            axes.plot(curve["sizes"], curve["f1"], style, color=colour, markersize=4, label=system.name)
    axes.set(xlabel="Training pairs", ylabel="F1 on the held-out fifth", xlim=(0, None))
    bottom, top = axes.get_ylim()
    axes.set_ylim(max(bottom, -0.01), min(top, 1.01))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    return figure
