"""How often `check_derivatives` gives each verdict on seeded right and wrong gradients."""

import argparse
from collections import Counter

from benchmarks.check_pairs import seeded_pairs
from benchmarks.timing import describe_machine, table
from jaxopt_hw.check import Verdict, check_derivatives


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    pairs = seeded_pairs(parser.parse_args().seed, numpy_points=450, jax_points=50)
    counts = Counter(
        (pair.right, check_derivatives(pair.fun, pair.x0, jac=pair.jac).verdict) for pair in pairs
    )
    truths = {True: "right", False: "off by 1e-4"}
    rows = [[truth, *(counts[right, verdict] for verdict in Verdict)] for right, truth in truths.items()]
    print(f"{describe_machine()}\n\n{table(['gradient', *Verdict], rows)}")


if __name__ == "__main__":
    main()
