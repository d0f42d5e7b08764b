from . import datasets as datasets
from . import plots as plots
from . import textbook as textbook
from .check import assert_derivatives as assert_derivatives
from .check import check_derivatives as check_derivatives
from .core.memory import ProblemTooLargeError as ProblemTooLargeError
from .core.status import ConvergenceWarning as ConvergenceWarning
from .core.status import Status as Status
from .glm.fit import fit_glm as fit_glm
from .glm.result import GLMResult as GLMResult
from .solvers.barrier import minimize_barrier as minimize_barrier
from .solvers.minimize import minimize as minimize

__version__: str
