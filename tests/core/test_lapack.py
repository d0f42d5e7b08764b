import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxopt_hw.core.linalg import cholesky


def definite(*shape):
    roots = np.random.default_rng(0).normal(size=(*shape, shape[-1]))
    return roots @ roots.swapaxes(-1, -2) + np.eye(shape[-1])


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_second_derivatives_under_vmap_are_those_of_a_plain_solve(axes, x64):
    matrices, vectors = definite(4, 3), np.arange(12.0).reshape(4, 3)
    arguments = [
        batch if axis == 0 else batch[0] for batch, axis in zip((matrices, vectors), axes, strict=True)
    ]

    def hessians(solve):
        def value(matrix, vector):
            return jnp.sum(solve(matrix + matrix.T, vector) ** 3)

        return jax.tree.leaves(jax.jit(jax.vmap(jax.hessian(value, (0, 1)), axes))(*arguments))

    for ours, plain in zip(
        hessians(lambda a, b: cholesky(a).solve(b)), hessians(jnp.linalg.solve), strict=True
    ):
        assert_allclose(ours, plain, rtol=1e-9, atol=1e-12)


def test_large_batches_from_many_threads_do_not_deadlock(run_python):
    script = """
import faulthandler, os, jax, numpy as np
from concurrent.futures import ThreadPoolExecutor
from jaxopt_hw.core.linalg import cholesky
faulthandler.dump_traceback_later(240, exit=True)
solve = jax.jit(jax.vmap(lambda a: cholesky(a).solve(a[0])))
matrices = jax.device_put(np.tile(np.eye(40, dtype="f"), (1000, 1, 1)))
with ThreadPoolExecutor(2 * os.cpu_count()) as pool:
    print(set(pool.map(lambda _: float(solve(matrices).sum()), range(60))))
"""
    assert run_python("-c", script).stdout.strip() == "{1000.0}"
