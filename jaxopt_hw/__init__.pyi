from . import datasets as datasets
from .core.memory import ProblemTooLargeError as ProblemTooLargeError
from .core.status import ConvergenceWarning as ConvergenceWarning
from .core.status import Status as Status
from .glm.fit import fit_glm as fit_glm
from .glm.result import GLMResult as GLMResult
from .solvers.minimize import minimize as minimize

__version__: str
