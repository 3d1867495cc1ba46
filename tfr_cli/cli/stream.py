import os
import sys
from typing import Annotated, Literal

from typer import Option

from tfr_cli.cli.options import Cutoff, MaxAttenuation, Model, hertz, optional_hertz
from tfr_cli.cli.terminal import complain, until_pipe_closes
from tfr_cli.errors import AudioError, UsageError

EXAMPLE = "arecord -t raw -f S16_LE -r 48000 | tfr stream --rate 48000 | aplay -t raw -f S16_LE -r 48000"
READ_BYTES = 1 << 16


def command(
    rate: Annotated[str, Option(metavar="HZ", help="The sample rate, such as 48000 or 16k.")],
    channels: Annotated[int, Option(metavar="N", help="Interleaved channels.")] = 1,
    sample_format: Annotated[Literal["s16", "f32"], Option(help="Little-endian integers or floats.")] = "s16",
    cutoff: Cutoff = None,
    model: Model = "default",
    max_attenuation: MaxAttenuation = None,
) -> None:
    """Clean raw PCM from stdin to stdout, as it arrives."""
    import numpy as np

    from tfr_cli.audio.samples import make_finite, to_integers
    from tfr_cli.enhance.enhancer import Enhancer

    if sys.stdout.isatty():
        raise UsageError("tfr stream writes raw audio; send it to a file or a pipe")
    try:
        stream = Enhancer(model, cutoff=optional_hertz(cutoff), max_attenuation=max_attenuation).stream(
            hertz(rate), channels
        )
    except AudioError as error:
        raise UsageError(str(error)) from error
    integers = sample_format == "s16"
    sample = np.dtype("<i2" if integers else "<f4")

    def send(block: np.ndarray) -> None:
        sys.stdout.buffer.write((to_integers(block, 16) if integers else block).astype(sample).tobytes())
        sys.stdout.buffer.flush()

    spare, warned = b"", False
    with until_pipe_closes():
        while arrived := os.read(sys.stdin.fileno(), READ_BYTES):  # returns whatever is there, without waiting for more
            data = spare + arrived
            whole = len(data) - len(data) % (sample.itemsize * channels)
            block, spare = np.frombuffer(data[:whole], sample).reshape(-1, channels), data[whole:]
            block, bad = make_finite(block / np.float32(32768) if integers else block)
            if bad and not warned:
                complain("warning: some samples are not finite numbers, and count as zero")
                warned = True
            send(stream.push(block))
        send(stream.finish())
    if spare:
        complain(f"warning: the input ends {len(spare)} bytes into a sample")
