"""Compiles a small CPU program into one kernel.

XLA's CPU runtime launches each fused operation separately, and on small arrays the launches cost several
times the arithmetic. JAX 0.12 merges such loops by itself. JAX 0.10 does so only for a call that is marked,
and its merged kernels support only some operations.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn, jaxprs_in_params

_IS_JAX_0_10 = jax.__version_info__[:2] == (0, 10)
# XLA's older code generator takes half the time, and its code is as fast. JAX 0.12 has dropped it.
_QUICK_OPTIONS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False} if _IS_JAX_0_10 else {}
# XLA leaves AVX-512 unused by default, which costs a fit 5 to 10% where the CPU has it.
_QUICK_OPTIONS["xla_cpu_prefer_vector_width"] = 512
_KERNEL_OPTIONS = _QUICK_OPTIONS | {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_backend_optimization_level": 1,
}

_LARGEST_ARRAY = 1 << 15
_LARGEST_MATRIX_PRODUCT = 1 << 15

# Library calls, callbacks, sorts, scatters and random numbers need the runtime.
_SUPPORTED = frozenset(
    """abs acos add add_any and argmax argmin asin atan atan2 broadcast_in_dim clamp closed_call concatenate
    cond convert_element_type copy cos cosh cumsum custom_jvp_call div dot_general dynamic_slice
    dynamic_update_slice eq erf exp expm1 floor ge gt integer_pow iota is_finite jit le log log1p logistic lt
    max min mul ne neg not optimization_barrier or pad pow reduce_and reduce_max reduce_min reduce_or
    reduce_prod reduce_sum rem reshape rev rsqrt scan select_n sign sin sinh slice split sqrt square squeeze
    stack stop_gradient sub tan tanh tile transpose unstack while""".split()  # noqa: SIM905
)


def jit_quickly(function: Callable[..., Any], **settings: Any) -> Any:
    """`jax.jit` with the options that compile fastest. Only for a program that no other one calls."""
    # LLVM's top level takes a quarter longer, for a few per cent in loops that large problems barely notice.
    options = _QUICK_OPTIONS | {"xla_backend_optimization_level": 2}
    return jax.jit(function, compiler_options=options, **settings)


def jit_small(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """`jax.jit(function)` for small CPU arguments like these, as one kernel where that is faster."""
    jitted = jax.jit(function)
    if not _IS_JAX_0_10 or not _suits_one_kernel(jitted.trace(*arguments).jaxpr):
        return jax.jit(function, compiler_options=_QUICK_OPTIONS)

    def merged(*arguments: Any) -> Any:
        return set_xla_metadata(jitted(*arguments), xla_cpu_small_call="true", inlineable="false")

    return jax.jit(merged, compiler_options=_KERNEL_OPTIONS)


def _suits_one_kernel(jaxpr: Any) -> bool:
    return all(
        _is_small_and_supported(equation) and all(map(_suits_one_kernel, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _is_small_and_supported(equation: JaxprEqn) -> bool:
    if equation.primitive.name not in _SUPPORTED:
        return False
    arrays: list[Any] = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    if equation.primitive.name == "dot_general" and min(array.ndim for array in arrays) > 1:
        return math.sqrt(math.prod(array.size for array in arrays)) <= _LARGEST_MATRIX_PRODUCT
    return all(array.size <= _LARGEST_ARRAY for array in arrays)
