"""Dense convex optimisation in JAX, with verdicts that are checked before they are given."""

import lazy_loader

# The names in __init__.pyi load on first use, so that importing the package does not import JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

__version__ = "0.1.0"
