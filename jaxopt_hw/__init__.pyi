from . import datasets as datasets
from .core.memory import ProblemTooLargeError as ProblemTooLargeError
from .core.status import ConvergenceWarning as ConvergenceWarning
from .core.status import Status as Status

__version__: str
