import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxopt_hw.core.precision import is_tracing, working_precision


def test_tracing_is_detected():
    seen = []

    def note(x):
        seen.append(is_tracing())
        return x

    note(1.0), jax.jit(note)(1.0), jax.grad(note)(1.0), jax.vmap(note)(jnp.ones(2))
    assert seen == [False, True, True, True]


@pytest.mark.parametrize("size", [3, 100_000])
def test_numpy_input_is_float64_even_after_a_float32_program_saw_it(size):
    values = np.full(size, 1 + 1e-12)
    jax.jit(lambda scale: scale * values)(1.0)
    with working_precision(values) as precision:
        result = precision.fetch(jax.jit(lambda x: x - 1)(precision.put(values)))
    assert isinstance(result, np.ndarray)
    np.testing.assert_array_equal(result, values - 1)
    assert not jax.config.jax_enable_x64


def test_jax_input_keeps_its_dtype():
    with working_precision(jnp.ones(2), np.ones(2)) as precision:
        assert (precision.dtype, precision.host) == (np.float32, False)
