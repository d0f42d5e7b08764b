"""Run by test_sharding.py: fits row-sharded data, and prints what it found as JSON.

Arguments, for several processes: the coordinator's address, and this process's index.
"""

import json
import re
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxopt_hw as jh
from benchmarks.problems import dataset

jax.config.update("jax_enable_x64", True)
if len(sys.argv) > 1:
    address, index = sys.argv[1], int(sys.argv[2])
    jax.distributed.initialize(
        address, 2, index, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
by_rows = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))
X, y = (
    jax.make_array_from_process_local_data(by_rows, np.split(array, jax.process_count())[jax.process_index()])
    for array in dataset(4000, 8)
)
fit = jh.fit_glm(X, y, l2=1)
found = {"status": fit.status.name, "coef": fit.coef.tolist(), "stderr": fit.stderr.tolist()}
if jax.process_count() == 1:
    program = jax.jit(lambda X, y: jh.fit_glm(X, y, l2=1).coef).lower(X, y).compile()
    text = program.as_text()
    found["jitted"] = program(X, y).tolist()
    found["collectives"] = sorted(
        set(re.findall(r" (all-gather|all-reduce|all-to-all|collective-permute)", text))
    )
    found["holds_all_rows"] = "f64[4000" in text
print(json.dumps(found))
