from . import datasets as datasets
from . import plots as plots
from . import textbook as textbook
from .check import assert_derivatives as assert_derivatives
from .check import check_derivatives as check_derivatives
from .core.memory import ProblemTooLargeError as ProblemTooLargeError
from .core.status import ConvergenceWarning as ConvergenceWarning
from .core.status import Status as Status
from .glm.batch.bootstrap import BootstrapResult as BootstrapResult
from .glm.batch.bootstrap import bootstrap_glm as bootstrap_glm
from .glm.batch.cross_validation import CrossValidationResult as CrossValidationResult
from .glm.batch.cross_validation import cross_validate_glm as cross_validate_glm
from .glm.batch.fit import fit_glm_batch as fit_glm_batch
from .glm.batch.path import glm_path as glm_path
from .glm.batch.result import GLMBatchResult as GLMBatchResult
from .glm.fit import fit_glm as fit_glm
from .glm.result import GLMResult as GLMResult
from .qp.linear import linprog as linprog
from .qp.norms import chebyshev_fit as chebyshev_fit
from .qp.norms import l1_fit as l1_fit
from .qp.norms import min_l1_norm as min_l1_norm
from .qp.quadratic import solve_qp as solve_qp
from .solvers.barrier import minimize_barrier as minimize_barrier
from .solvers.minimize import minimize as minimize

__version__: str
