"""The `jaxopt-hw` command."""
