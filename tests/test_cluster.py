import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
from conftest import COMMAND, write
from distributed import Client, LocalCluster


def test_every_file_is_done_once_and_whole_though_a_worker_dies(tfr, noisy):
    names = [write(f"in/{index}.wav", np.tile(noisy, 2)[index:], 16000).name for index in range(6)]
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        command = [*COMMAND, "enhance", "in", "-o", "out", "--json", "--scheduler", cluster.scheduler_address]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as batch:
            while len(list(Path("out").glob("*.partial"))) < 2 and batch.poll() is None:  # both are mid-file
                time.sleep(0.005)
            assert batch.poll() is None
            os.kill(victim, signal.SIGKILL)
            lines = [json.loads(line) for line in batch.stdout]
    assert batch.returncode == 0
    assert sorted((line["output"], line["status"]) for line in lines) == [(f"out/{name}", "done") for name in names]
    tfr("enhance", "in", "-o", "here")
    there, here = ({path.name: path.read_bytes() for path in Path(folder).iterdir()} for folder in ("out", "here"))
    assert there == here
