import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import jaxopt_hw as jh
from benchmarks.problems import dataset

SCRIPT = Path(__file__).with_name("sharded_fit.py")


def check(process):
    assert process.returncode == 0, process.stderr
    found, single = json.loads(process.stdout.splitlines()[-1]), jh.fit_glm(*dataset(4000, 8), l2=1)
    assert found["status"] == "OPTIMAL"
    np.testing.assert_allclose(found["coef"], single.coef, rtol=0, atol=1e-9)
    np.testing.assert_allclose(found["stderr"], single.stderr, rtol=1e-9)
    return found


def test_four_devices(run_python):
    found = check(run_python(SCRIPT, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4"))
    np.testing.assert_allclose(found["jitted"], found["coef"], rtol=0, atol=1e-9)
    assert found["collectives"] == ["all-reduce"] and not found["holds_all_rows"]


def test_two_processes_with_half_of_the_rows_each(run_python):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with ThreadPoolExecutor(2) as pool:
        processes = list(
            pool.map(lambda index: run_python(SCRIPT, address, index, JAX_PLATFORMS="cpu"), (0, 1))
        )
    assert check(processes[0]) == check(processes[1])
