"""Checks and timings on an accelerator. Run as `python -m benchmarks.gpu`."""
