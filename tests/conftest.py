import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import tfr_cli
from tfr_cli.cli import main

ROOT = Path(__file__).parents[1]
NOISY, CLEAN = ROOT / "examples/noisy.wav", ROOT / "examples/clean.flac"
COMMAND = [sys.executable, "-m", "tfr_cli"]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def noisy():
    return soundfile.read(NOISY, dtype="float32")[0]


@pytest.fixture(scope="session")
def clean():
    return soundfile.read(CLEAN, dtype="float32")[0]


@pytest.fixture(scope="session")
def enhancer():
    return tfr_cli.Enhancer()


@pytest.fixture
def tfr(monkeypatch, capfd):
    """Run the command in this process, and check its exit status."""

    def run(*arguments, status=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["tfr", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capfd.readouterr()
        assert (stopped.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err)

    return run


def piped(*arguments, data=b""):
    return subprocess.run([*COMMAND, *map(str, arguments)], input=data, capture_output=True, check=True)


def snr(reference, estimate):
    return 10 * np.log10(np.sum(reference**2) / (np.sum((reference - estimate) ** 2) + 1e-30))


def write(path, samples, rate=48000, subtype=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, subtype, **options)
    return Path(path)
