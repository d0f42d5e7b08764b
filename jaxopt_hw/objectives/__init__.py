"""Objectives with hand-derived gradients and Hessians."""
