"""The experiments that `jaxopt-hw demo` and the notebooks share.

In each module `run` performs the whole experiment, and the other public functions each give one `Section`.
"""
