"""The paper's figure of quality against cost, with measured speed beside the MACs."""

from pathlib import Path

import torch  # noqa: F401 - the MACs need it, and its absence should be known before the scoring starts
from matplotlib.figure import Figure

from tfr_cli.audio.files import atomic
from tfr_cli.errors import UsageError
from tfr_cli.evaluation.results import COLUMNS, Summary

FORMATS = (".png", ".svg", ".pdf")


def check_format(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise UsageError(f"{path}: a plot's name must end in one of {', '.join(FORMATS)}")


def draw(path: Path, summaries: list[Summary]) -> None:
    measure = "pesq" if "pesq" in summaries[0].enhanced else "dnsmos_ovrl"
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    by_macs, by_time = figure.subplots(1, 2, sharey=True)
    for rate in sorted({summary.rate for summary in summaries}):
        line = sorted(
            (summary for summary in summaries if summary.rate == rate), key=lambda summary: summary.cutoff or 0
        )
        quality = [summary.enhanced[measure] for summary in line]
        for axes, costs in (
            (by_macs, [(summary.macs_per_second or 0) / 1e9 for summary in line]),
            (by_time, [(summary.cpu_per_second or 0) * 1e3 for summary in line]),
        ):
            axes.plot(costs, quality, "o-", label=f"{rate / 1000:g} kHz input")
            for summary, point in zip(line, zip(costs, quality, strict=True), strict=True):
                if summary.cutoff:
                    axes.annotate(f"{summary.cutoff / 1000:g}k", point, xytext=(4, -12), textcoords="offset points")
            axes.grid(alpha=0.3)
            axes.margins(0.12)
    by_macs.set(xlabel="GMAC per second of audio", ylabel=COLUMNS[measure][0])
    by_time.set(xlabel="CPU milliseconds per second of audio")
    by_macs.legend()
    figure.suptitle("Quality against cost, by cutoff")
    with atomic(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=110)
