"""Workloads with known work."""
