"""Run a collector in a process of its own, where it can hang or crash without harm."""
