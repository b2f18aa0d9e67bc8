"""Read the output of `sacct`."""
