"""Merge the recordings of one job into a `Job`. Nothing here reads a file."""
