"""Scores as a table, as JSON and as CSV."""

import csv
from collections import defaultdict
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import mode
from typing import Any

from tfr_cli.audio.files import atomic
from tfr_cli.evaluation.evaluate import Row, Study, load
from tfr_cli.evaluation.metrics import Scores, mean_scores
from tfr_cli.text import csv_text

COLUMNS = {
    "pesq": ("PESQ", 2),
    "stoi": ("STOI", 3),
    "si_sdr": ("SI-SDR", 2),
    "lsd": ("LSD", 3),
    "lsd_high": ("LSD>8k", 3),
    "dnsmos_sig": ("SIG", 2),
    "dnsmos_bak": ("BAK", 2),
    "dnsmos_ovrl": ("OVRL", 2),
}


@dataclass
class Summary:
    """All the files at one setting."""

    files: int
    rate: int  # the commonest, if the files differ
    noisy: Scores
    enhanced: Scores
    cutoff: float | None = None
    cpu_per_second: float | None = None
    macs_per_second: int | None = None


def summarise(rows: list[Row], study: Study, with_cost: bool) -> list[Summary]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.setting].append(row)
    summaries = []
    for (_, cutoff), group in groups.items():
        before, after = mean_scores([row.noisy for row in group]), mean_scores([row.enhanced for row in group])
        summary = Summary(len(group), mode(row.rate for row in group), before, after)
        if "enhanced" not in study.folders:
            enhancer = load(study.model, cutoff, study.device)
            summary.cutoff = enhancer.cutoff if enhancer.config.has_cutoff else None
            if with_cost:
                summary.cpu_per_second = sum(row.cpu_seconds for row in group) / sum(row.seconds for row in group)
            if with_cost and find_spec("torch"):
                from tfr_cli.models.macs import macs_per_second

                summary.macs_per_second = macs_per_second(enhancer.config, summary.rate, enhancer.cutoff)
        summaries.append(summary)
    return summaries


def as_json(summaries: list[Summary], problems: list[str]) -> dict[str, Any]:
    records = [{key: value for key, value in asdict(summary).items() if value is not None} for summary in summaries]
    return (records[0] if len(records) == 1 else {"files": summaries[0].files, "results": records}) | {
        "not_scored": problems
    }


def as_table(summaries: list[Summary]) -> tuple[list[str], list[list[str]]]:
    def cell(value: float | None, digits: int, unit: float = 1) -> str:
        return "-" if value is None else f"{value / unit:.{digits}f}"

    names, costed = list(summaries[0].noisy), summaries[0].cpu_per_second is not None
    lines: list[list[str]] = []
    for index, summary in enumerate(summaries):
        rate = f"{summary.rate / 1000:g}k"
        noisy, enhanced = (
            [cell(scores[name], COLUMNS[name][1]) for name in names] for scores in (summary.noisy, summary.enhanced)
        )
        if index == 0 or summary.rate != summaries[index - 1].rate:
            lines.append(["noisy", rate, "-", *noisy, *["-", "-"] * costed])
        cost = [cell(summary.macs_per_second, 2, 1e9), cell(summary.cpu_per_second, 1, 1e-3)]
        lines.append(
            ["enhanced", rate, f"{summary.cutoff / 1000:g}k" if summary.cutoff else "-", *enhanced, *cost * costed]
        )
    return ["", "Rate", "Cutoff", *(COLUMNS[name][0] for name in names), *["GMAC/s", "CPU ms/s"] * costed], lines


def write_csv(path: Path, rows: list[Row]) -> None:
    # The byte-order mark makes spreadsheets read the names as UTF-8.
    encoding = "utf-8" if all(row.name.isascii() for row in rows) else "utf-8-sig"
    with atomic(path) as partial, partial.open("w", newline="", encoding=encoding) as file:
        writer = csv.writer(file)
        writer.writerow(
            ["file", "rate", "cutoff", *(f"{side}_{name}" for side in ("noisy", "enhanced") for name in rows[0].noisy)]
        )
        writer.writerows(
            [csv_text(row.name), row.rate, row.setting[1], *row.noisy.values(), *row.enhanced.values()] for row in rows
        )
