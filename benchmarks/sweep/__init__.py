"""Every public feature beside its fastest peer. Run as `python -m benchmarks.sweep`."""
