"""Merge recordings into jobs, and find jobs fast."""
