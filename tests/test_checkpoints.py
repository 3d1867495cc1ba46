import hashlib
import os
import pickle
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import soxr
from conftest import COMMAND, NOISY, ROOT

from tfr_cli import Enhancer
from tfr_cli.models.checkpoint import read_tensors
from tfr_cli.models.store import shipped

DEFAULT = shipped()["default"]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def altered(**changes):
    tensors, metadata = read_tensors(DEFAULT)
    return safetensors.numpy.save(tensors, {key: changes.get(key, str)(value) for key, value in metadata.items()})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: DEFAULT.read_bytes()[:50000], "damaged"),
        (lambda: pickle.dumps(Trap()), "not a tfr checkpoint"),
        (lambda: safetensors.numpy.save({"w": np.zeros(3)}), "not a tfr checkpoint"),
        (lambda: altered(tfr_format=lambda _: "2"), "newer"),
        (lambda: altered(config=lambda text: text.replace("tf-refiner", "other")), "not a tfr checkpoint"),
        (lambda: altered(config=lambda text: text.replace('"head_channels":16', '"head_channels":8')), "do not fit"),
    ],
)
def test_a_bad_checkpoint_is_refused(tfr, tmp_path, content, message):
    Path("m.safetensors").write_bytes(content())
    assert message in tfr("enhance", NOISY, "-o", "o.wav", "--model", "m.safetensors", status=1).err
    assert [path.name for path in tmp_path.iterdir()] == ["m.safetensors"]


def test_an_unknown_name_lists_the_known_ones(tfr):
    assert "default" in tfr("enhance", NOISY, "-o", "o.wav", "--model", "best", status=1).err


def test_a_stale_graph_is_not_used(enhancer, noisy):
    tensors, metadata = read_tensors(DEFAULT)
    tensors["filter_head.predict.bias"] += 1
    safetensors.numpy.save_file(tensors, "m.safetensors", metadata)
    shutil.copy(DEFAULT.with_suffix(".onnx"), "m.onnx")
    assert not np.allclose(Enhancer("m.safetensors").enhance(noisy, 48000), enhancer.enhance(noisy, 48000), atol=1e-3)


def test_a_missing_extra_gives_its_install_line():
    script = "import sys; sys.modules['torch'] = None; from tfr_cli.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "macs"], capture_output=True, text=True)
    assert done.returncode == 1
    assert re.fullmatch(r"tfr: .* -m pip install .*\[train\].*\n", done.stderr)


class Hub(BaseHTTPRequestHandler):
    commit = "a" * 40

    def do_HEAD(self):
        found = re.fullmatch(f"/ann/model/resolve/(v1|{self.commit})/model(.safetensors|.onnx)", self.path)
        body = DEFAULT.with_suffix(found[2]).read_bytes() if found else b""
        self.send_response(200 if found else 404)
        self.send_header("Content-Length", len(body))
        self.send_header("X-Repo-Commit", self.commit)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_GET = do_HEAD


def test_a_model_from_the_hub(tfr, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hub")}
        good, bad = (
            subprocess.run(
                [*COMMAND, "enhance", NOISY, "-o", out, "-m", address], env=env, capture_output=True, text=True
            )
            for out, address in (("hub.wav", "hf://ann/model@v1"), ("none.wav", "hf://ann/absent"))
        )
        server.shutdown()
    tfr("enhance", NOISY, "-o", "own.wav")
    assert (good.returncode, Path("hub.wav").read_bytes()) == (0, Path("own.wav").read_bytes())
    assert (bad.returncode, bad.stderr.count("\n"), "cannot download" in bad.stderr) == (1, 1, True)


@pytest.mark.parametrize(("rate", "cutoff"), [(48000, 5000), (22050, 3000), (8000, 5000)])
def test_the_exported_graph_runs_as_documented(tfr, noisy, rate, cutoff):
    tfr("export", "tfr.onnx")
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deploying.md").read_text(encoding="utf-8"), re.DOTALL)
    assert set(re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE)) == {"numpy", "onnxruntime"}
    exec(code, names := {})
    audio = soxr.resample(noisy, 48000, rate)
    np.testing.assert_allclose(
        names["denoise"](audio, rate, cutoff), Enhancer(cutoff=cutoff).enhance(audio, rate), atol=1e-4
    )
