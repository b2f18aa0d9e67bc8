"""Cluster-wide: what an admin installs, and the two programs that its hooks start."""
