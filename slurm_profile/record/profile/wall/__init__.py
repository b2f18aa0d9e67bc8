"""The source of wall time and of Python's stacks."""
