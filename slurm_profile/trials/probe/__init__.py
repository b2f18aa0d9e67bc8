"""Probes: short runs whose progress says how long the whole would take."""
