import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import COMMAND, NOISY, piped, write

from tfr_cli.cli.options import hertz


def files(folder="."):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


@pytest.fixture
def blip(noisy):
    return lambda *names: [write(name, noisy[30000:34000], format=name.rsplit(".")[-1]) for name in names]


@pytest.mark.parametrize(
    ("text", "value"), [("3k", 3000), ("3.5k", 3500), ("3000", 3000), ("3kHz", 3000), ("44.1K", 44100)]
)
def test_frequencies(text, value):
    assert hertz(text) == value


def test_a_folder_is_mirrored(tfr, blip):
    names = ["-dash.wav", "[red]é x.WAV", "a:b.wav", "deep/er/b.flac"]
    blip(*(f"in/{name}" for name in names), "extra.wav")
    Path("in/._junk.wav").write_text("resource fork")
    Path("in/notes.txt").write_text("not audio")
    assert "[red]é x.WAV" in tfr("enhance", "in", "extra.wav", "-o", "out", "--removed", "rest").out
    assert files("out") == files("rest") == [*names, "extra.wav"]
    original, kept, removed = (soundfile.read(f"{folder}/-dash.wav")[0] for folder in ("in", "out", "rest"))
    np.testing.assert_allclose(kept + removed, original, atol=1.1 / 32768)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [([], "in/a_enhanced.wav"), (["-o", "in/out"], "in/out/a.wav"), (["--format", "flac"], "in/a_enhanced.flac")],
)
def test_a_rerun_never_cleans_its_own_outputs(tfr, blip, arguments, expected):
    blip("in/a.wav")
    for _ in range(2):
        tfr("enhance", "in", *arguments, "--overwrite")
    assert files() == ["in/a.wav", expected]


def test_one_bad_file_is_named_and_the_rest_go_on(tfr, blip):
    blip("in/good.wav")
    Path("in/bad\x1b[2J.mp3").write_text("not audio at all")
    Path("in/empty.wav").touch()
    said = tfr("enhance", "in", "missing.wav", "-o", "out", "--json", status=1)
    assert sorted(json.loads(line)["status"] for line in said.out.splitlines()) == [
        "done",
        "failed",
        "failed",
        "failed",
    ]
    assert len(said.err.splitlines()) == 3
    assert all(
        part in said.err for part in (r"bad\x1b[2J.mp3", "empty.wav: the file is empty", "missing.wav: no such file")
    )
    assert files("out") == ["good.wav"]


def test_a_name_that_is_not_text(tfr):
    shutil.copy(NOISY, name := os.fsdecode(b"caf\xe9.wav"))
    tfr("enhance", name)
    assert Path(os.fsdecode(b"caf\xe9_enhanced.wav")).exists()


def test_a_private_recording_stays_private(tfr, blip):
    blip("a.wav")[0].chmod(0o400)
    tfr("enhance", "a.wav")
    assert Path("a_enhanced.wav").stat().st_mode & 0o777 == 0o600


def test_existing_outputs(tfr, blip):
    blip("a.wav", "b.wav")
    Path("a_enhanced.wav").write_text("mine")
    assert tfr("enhance", ".", "--skip-existing", "--dry-run").out == "b.wav -> b_enhanced.wav\n"
    assert not Path("b_enhanced.wav").exists()
    assert "--overwrite" in tfr("enhance", "a.wav", status=1).err
    assert tfr("enhance", ".", "--skip-existing", "--quiet").out == ""
    assert (Path("a_enhanced.wav").read_text(), Path("b_enhanced.wav").exists()) == ("mine", True)
    tfr("enhance", "a.wav", "--overwrite")
    assert soundfile.info("a_enhanced.wav").frames == 4000


@pytest.mark.parametrize(
    "arguments",
    [
        "a/x.wav -o a/x.wav",
        "a/x.wav -o soft.wav",
        "a/x.wav -o hard.wav",
        "a -o a",
        "a -o linked",
        "a b -o out",
        "a/x.wav --removed a/x.wav",
        "a/x.wav --report a/x.wav",
        "a/x.wav -o y.wav --removed y.wav",
        "a -o hard.wav",
        "a -o -",
        "a/x.wav -o y.xyz",
        "a/x.wav -o y.wav --format flac",
        "a/x.wav --cutoff fast",
        "a/x.wav --cutoff 3",
        "a/x.wav --max-attenuation -3",
        "a/x.wav --device tpu",
        "-",
    ],
)
def test_wrong_usage_is_refused_before_any_work(tfr, blip, arguments):
    blip("a/x.wav", "b/x.wav")
    Path("soft.wav").symlink_to("a/x.wav")
    Path("hard.wav").hardlink_to("a/x.wav")
    Path("linked").symlink_to("a")
    before = {name: Path(name).read_bytes() for name in files()}
    assert len(tfr("enhance", *arguments.split(), "--overwrite", status=2).err.splitlines()) == 1
    assert {name: Path(name).read_bytes() for name in files()} == before


@pytest.mark.parametrize("inputs", [["a.wav"], ["a.wav", "b.wav"]])
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_no_finished_looking_file(noisy, inputs, sent):
    for name in inputs:
        write(name, np.tile(noisy, 150), 8000)
    with subprocess.Popen(
        [*COMMAND, "enhance", *inputs, "-o", "out/"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background jobs ignore it
        stderr=subprocess.PIPE,
    ) as process:
        while not files("out") and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(sent)
        assert process.stderr.read().strip() == b""
    if sent == signal.SIGKILL:
        assert all(name.startswith(".") and name.endswith(".partial") for name in files("out"))
        write("a.wav", noisy[:99])
        piped("enhance", "a.wav", "-o", "out/")
        assert len(files("out")) <= len(inputs)  # the finished file has replaced its leftover
    else:
        assert (process.returncode, files("out")) == (130, [])


@pytest.mark.parametrize("output", ["out.wav", "out.flac", "out.ogg"])
def test_a_full_disk_harms_nothing(output):
    Path(output).write_text("mine")
    done = subprocess.run(
        [*COMMAND, "enhance", NOISY, "-o", output, "--overwrite"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert (files(), Path(output).read_text()) == ([output], "mine")


def test_cleaning_imports_no_torch():
    script = "import sys, tfr_cli; tfr_cli.Enhancer().enhance_file(sys.argv[1], 'o.wav'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, NOISY], text=True).split()
    assert "onnxruntime" in loaded
    assert not {"torch", "scipy", "huggingface_hub"} & set(loaded)


@pytest.mark.parametrize("command", ["enhance", "stream", "eval", "train", "macs", "export", "models"])
def test_help_has_an_example(tfr, command):
    assert "Example:" in tfr(command, "--help").out
