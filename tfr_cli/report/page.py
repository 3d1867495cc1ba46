"""One self-contained page on which to hear and see what was done."""

import html
from dataclasses import replace
from pathlib import Path
from string import Template

import numpy as np

from tfr_cli.audio.files import atomic
from tfr_cli.enhance.jobs import Excerpt, Job, Result
from tfr_cli.report.media import TOP_HZ, levels, picture, sound
from tfr_cli.text import printable

MAX_EXCERPTS, PER_FILE, MAX_ROWS = 6, 3, 1000


def text(value: object) -> str:
    return html.escape(printable(value))


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 1), 60)
    return f"{minutes:.0f}:{rest:04.1f}"


def with_excerpts(jobs: list[Job]) -> list[Job]:
    """Ask for excerpts from a few files, spread over the batch."""
    chosen = set(np.linspace(0, len(jobs) - 1, MAX_EXCERPTS).round())
    return [
        replace(job, excerpts=min(PER_FILE, MAX_EXCERPTS // len(chosen)) * (i in chosen)) for i, job in enumerate(jobs)
    ]


def player(excerpt: Excerpt, rate: int) -> str:
    versions = {"Original": excerpt.noisy, "Cleaned": excerpt.cleaned, "Removed": excerpt.noisy - excerpt.cleaned}
    spectra = {name: levels(samples, rate) for name, samples in versions.items()}
    top, gain = max(-100, spectra["Original"].max()), 1 / max(1, np.abs(excerpt.noisy).max())
    highest = min(TOP_HZ, rate / 2) / 1000
    ticks = "".join(
        f'<i style="bottom:{(k / highest) ** 0.5:.1%}">{k} kHz</i>' for k in (1, 3, 8, 16) if k < 0.8 * highest
    )
    figures = "".join(
        f'<figure><button class="version" aria-pressed="{str(name == "Cleaned").lower()}">{name}</button>'
        f'<div class="plot"><img alt="{name}: spectrogram" src="{picture(spectra[name], top)}">{ticks}<b></b></div>'
        f'<audio preload="auto" src="{sound(samples * gain, rate)}"></audio></figure>'
        for name, samples in versions.items()
    )
    span = f"{clock(excerpt.start)} to {clock(excerpt.start + len(excerpt.noisy) / rate)}"
    return f'<div class="player"><p><button class="play">Play</button> {span}</p>{figures}</div>'


def row(result: Result) -> str:
    measured = [clock(result.seconds), f"{result.rate / 1000:g} kHz", result.channels, f"{result.change_db:+.1f} dB"]
    remarks = "; ".join(filter(None, [result.error, *result.warnings]))
    cells = [result.source, result.status, *(measured if result.status == "done" else [""] * 4), remarks]
    return f'<tr class="{result.status}">{"".join(f"<td>{text(cell)}</td>" for cell in cells)}</tr>'


def write_report(path: Path, results: list[Result]) -> None:
    results = sorted(results, key=lambda result: (result.status != "failed", not result.warnings, result.source))
    done = [result for result in results if result.status == "done"]
    summary = f"{len(done)} of {len(results)} files cleaned, {clock(sum(result.seconds for result in done))} of audio."
    if len(results) > MAX_ROWS:
        summary += f" The table shows {MAX_ROWS}, problems first."
    sections = (
        f"<section><h2>{text(result.source)} <small>{text(result.title[:200])}</small></h2>"
        f"{''.join(player(excerpt, result.rate) for excerpt in result.excerpts)}</section>"
        for result in done
        if result.excerpts
    )
    page = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    with atomic(path) as partial:
        filled = page.substitute(
            summary=summary, sections="".join(sections), rows="".join(map(row, results[:MAX_ROWS]))
        )
        partial.write_text(filled, encoding="utf-8")
