import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tfr_cli.cli.options import Device, Jobs, Json, Model, Overwrite, hertz, refuse_existing
from tfr_cli.cli.terminal import FAILED, complain, table
from tfr_cli.errors import UsageError
from tfr_cli.extras import needs

EXAMPLE = "tfr eval voicebank/ --rate 16k,48k --cutoff 3k,5k"


def command(
    folder: Annotated[
        Path | None, Argument(metavar="DIR", help="Holds clean/ and noisy/, or VoiceBank+DEMAND's folders.")
    ] = None,
    clean: Annotated[Path | None, Option(metavar="DIR", help="The clean references.")] = None,
    noisy: Annotated[Path | None, Option(metavar="DIR", help="The noisy recordings.")] = None,
    enhanced: Annotated[Path | None, Option(metavar="DIR", help="Score another tool's output instead of ours.")] = None,
    rate: Annotated[
        str | None, Option(metavar="HZ,...", help="Resample the pairs first.", show_default="each file's own")
    ] = None,
    cutoff: Annotated[
        str | None, Option(metavar="HZ,...", help="One cutoff, or several to compare.", show_default="5k")
    ] = None,
    model: Model = "default",
    dnsmos: Annotated[bool, Option("--dnsmos", help="Add DNSMOS, which needs no clean references.")] = False,
    as_json: Json = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write each file's scores.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw quality against cost, as PNG, SVG or PDF.")] = None,
    overwrite: Overwrite = False,
    jobs: Jobs = None,
    device: Device = "cpu",
) -> None:
    """Score noisy and enhanced speech: PESQ, STOI, SI-SDR and log-spectral distance."""
    with needs("eval", "tfr eval"):
        from tfr_cli.evaluation import results
        from tfr_cli.evaluation.evaluate import Study, evaluate
        from tfr_cli.evaluation.pairs import find_folders
    if plot:
        with needs("all", "--plot"):
            from tfr_cli.evaluation.plot import check_format, draw
        check_format(plot)
    if enhanced and (cutoff or plot):
        raise UsageError("--cutoff and --plot apply to our model, not to --enhanced")
    for path in (csv, plot):
        refuse_existing(path, overwrite)
    rates, cutoffs = (tuple(dict.fromkeys(map(hertz, text.split(",")))) if text else (None,) for text in (rate, cutoff))
    study = Study(find_folders(folder, clean, noisy, enhanced, dnsmos), rates, cutoffs, model, device, dnsmos)

    rows, problems = evaluate(study, jobs)
    for problem in problems:
        complain(f"not scored: {problem}")
    if not rows:
        complain("no file could be scored")
        raise Exit(FAILED)
    summaries = results.summarise(rows, study, with_cost=bool(plot) or len(rates) * len(cutoffs) > 1)
    if as_json:
        print(json.dumps(results.as_json(summaries, problems)))
    else:
        table(*results.as_table(summaries), title=f"{summaries[0].files} files")
    if csv:
        results.write_csv(csv, rows)
    if plot:
        draw(plot, summaries)
    if problems:
        raise Exit(FAILED)
