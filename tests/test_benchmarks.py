"""The benchmarks run. Their times are not judged."""

import json


def test_the_gpu_benchmark_runs_in_its_small_mode(run_python, tmp_path):
    process = run_python("-m", "benchmarks.gpu", "--small", "--out", tmp_path)
    assert process.returncode == 0, process.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert all(row["agrees"] for row in results["answers"]) and results["bandwidth"] > 0
    assert {row["dtype"] for row in results["fits"]} == {"float32", "float64"}
    assert {row["optimal"] for row in results["batches"]} == {8} and results["LPs"][0]["status"] == "OPTIMAL"
    assert {path.name for path in tmp_path.iterdir()} == {
        "results.json",
        "results.md",
        "passes.png",
        "fits.png",
    }
