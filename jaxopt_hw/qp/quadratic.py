"""`solve_qp`."""

from typing import Any

import numpy as np

from jaxopt_hw.core.precision import working_precision
from jaxopt_hw.core.result import warn_unless_optimal
from jaxopt_hw.qp import inputs
from jaxopt_hw.qp.result import QPResult
from jaxopt_hw.qp.solve import solve


def solve_qp(
    P: Any,
    q: Any,
    A: Any = None,
    lower: Any = None,
    upper: Any = None,
    lb: Any = None,
    ub: Any = None,
    *,
    tol: float | None = None,
    max_iter: int | None = None,
) -> QPResult:
    """Minimise ½x'Px + q'x subject to lower ≤ Ax ≤ upper and lb ≤ x ≤ ub.

    Works under `jit`, `vmap` and `grad`. x, the multipliers and the value are differentiable in every array.

    Args:
        P: A positive semidefinite matrix, its diagonal as a vector, or `None` for a linear program. Only its
            symmetric part counts.
        q: The linear cost.
        A: The constraint matrix. A sparse one is made dense.
        lower, upper, lb, ub: Vectors or scalars. `None`, an infinity or a size of 1e20 means no limit, and
            equal limits make an equality.
        tol: The relative tolerance on the residuals and the gap: 1e-8 in float64, and 1e-4 in float32.
        max_iter: The iteration limit, 300 by default.

    >>> res = solve_qp([[4, 1], [1, 2]], [0, 0], A=[[1, 1]], lower=1, upper=1)
    >>> res.x.round(6), res.y.round(6)
    (array([0.25, 0.75]), array([-1.75]))
    """
    with working_precision(P, q, A, lower, upper, lb, ub) as precision:
        q = inputs.cost_vector("q", q)
        P, A = inputs.curvature_matrix(P, len(q)), inputs.constraint_matrix("A", A, len(q))
        rows, columns = A.shape
        if rows and lower is None and upper is None:
            raise ValueError("A needs limits: pass lower, upper or both.")
        lower = inputs.limit_vector("lower", lower, rows, "rows of A", -np.inf)
        upper = inputs.limit_vector("upper", upper, rows, "rows of A", np.inf)
        lb = inputs.limit_vector("lb", lb, columns, "variables", -np.inf)
        ub = inputs.limit_vector("ub", ub, columns, "variables", np.inf)
        program = inputs.assemble(precision, P, q, [inputs.Rows(A, lower, upper)], lb, ub)
        answer = solve(program, rows, columns, precision, tol, max_iter)
    result = QPResult(x=answer.x, y=answer.y, z=answer.z, **answer.shared)
    warn_unless_optimal(result)
    return result
