"""The report's figures as a table and as a plot."""

from io import StringIO

import numpy as np

from cxrelay_hdl.report.figures import Figures

ROW = "{:<14}{:>12}{:>14}{:>7}{:>13}{:>13}"


def as_text(figures: Figures) -> str:
    lines = [
        f"Bundle {figures['bundle']} on {figures['multipliers']} multipliers; "
        f"films: {figures['films']}.",
        ROW.format("layer", "MACs", "skipping off", "busy", "skipping on", "input zeros"),
        *(
            ROW.format(
                row.get("layer", "all"),
                f"{row['macs']:,}",
                f"{row['cycles_without_skipping']:,}",
                f"{row['utilisation']:.1%}",
                f"{row['cycles']:,}",
                f"{row['input_zeros']:.0%}" if "input_zeros" in row else "",
            )
            for row in (*figures["layers"], figures)
        ),
        "The data-aware PE toggles {registers:.1%} fewer register bits than a plain one; "
        "{with_wires:.1%} with its wires.".format(**figures["toggles_saved"]),
    ]
    clocked = (
        "At {clock_mhz} MHz (routed at {fmax_mhz}): {dense_gops:.1f} dense and "
        "{effective_gops:.1f} effective GOPS; {film_ms_with_link:.0f} ms a film with the link."
    )
    unrouted = "This Verilog has not been routed. For its clock, run `cxrelay hdl build`."
    return "\n".join([*lines, clocked.format(**figures) if figures["fmax_mhz"] else unrouted])


def as_svg(figures: Figures) -> str:
    from matplotlib.figure import Figure  # slow to import

    layers = figures["layers"]
    bars = {
        "ideal dense array": ([row["macs"] / figures["multipliers"] for row in layers], "#bbbbbb"),
        "skipping off": ([row["cycles_without_skipping"] for row in layers], "#666666"),
        "skipping on": ([row["cycles"] for row in layers], "#0b62c4"),
    }
    figure = Figure((7.5, 3.4), layout="constrained")
    places = np.arange(len(layers))
    axes = figure.subplots()
    for offset, (label, (cycles, colour)) in enumerate(bars.items(), -1):
        axes.bar(places + 0.27 * offset, np.divide(cycles, 1000), 0.27, label=label, color=colour)
    axes.set_xticks(places, [row["layer"] for row in layers])
    axes.set_ylabel("thousands of cycles a film")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    svg = StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
