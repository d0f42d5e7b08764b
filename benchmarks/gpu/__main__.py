"""Check the GPU's answers against the CPU's, then time kernels, fits, batches and linear programs."""

import argparse
import json
import sys
from pathlib import Path

import jax

from benchmarks.gpu.answers import answer_rows
from benchmarks.gpu.fits import fit_rows
from benchmarks.gpu.kernels import bandwidth, kernel_rows
from benchmarks.gpu.programs import batch_rows, lp_rows
from benchmarks.gpu.report import Rows, section_table, write_plots
from benchmarks.timing import describe_machine

FULL = {
    "answers": None,
    "entries": 1 << 30,
    "kernels": ([(10**7, 100), (10**6, 1000)], [1000, 8000]),
    "fits": [(200_000, 100, True), (10**7, 100, False), (10**7, 100, True), (10**6, 1000, True)],
    "batches": [(1000, 2000, 20), (200, 100_000, 100)],
    "LPs": [(3000, 600), (20_000, 4000)],
}
SMALL = {
    "answers": 1,
    "entries": 1 << 20,
    "kernels": ([(2000, 20)], [50]),
    "fits": [(2000, 20, True)],
    "batches": [(8, 2000, 20)],
    "LPs": [(60, 20)],
}
SECTIONS = ["answers", "kernels", "fits", "batches", "LPs"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("gpu-results"), help="for the tables, JSON and plots"
    )
    parser.add_argument("--small", action="store_true", help="tiny sizes, which also run on a CPU")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    arguments = parser.parse_args()
    if jax.default_backend() == "cpu" and not arguments.small:
        parser.error("JAX finds no GPU. Install the cuda12 or cuda13 extra, or pass --small.")
    jax.config.update("jax_enable_x64", True)
    arguments.out.mkdir(parents=True, exist_ok=True)
    sizes = SMALL if arguments.small else FULL
    machine, peak = describe_machine("optax"), bandwidth(sizes["entries"])
    pending = {
        "answers": answer_rows(sizes["answers"]),
        "kernels": kernel_rows(*sizes["kernels"], peak),
        "fits": fit_rows(sizes["fits"]),
        "batches": batch_rows(sizes["batches"]),
        "LPs": lp_rows(sizes["LPs"]),
    }
    sections: dict[str, Rows] = {}
    text = [f"{machine}. Measured bandwidth: {peak / 1e9:,.0f} GB/s."]
    print(text[0])
    for name in arguments.only:
        sections[name] = list(pending[name])
        text.append(f"\n## {name}\n\n{section_table(sections[name])}")
        print(text[-1], flush=True)
        (arguments.out / "results.md").write_text("\n".join(text) + "\n", encoding="utf-8")
        (arguments.out / "results.json").write_text(
            json.dumps({"machine": machine, "bandwidth": peak, **sections})
        )
    write_plots(sections, arguments.out)
    return int(not all(row["agrees"] for row in sections.get("answers", [])))


if __name__ == "__main__":
    sys.exit(main())
