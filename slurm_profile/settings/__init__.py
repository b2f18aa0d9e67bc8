"""The settings, and how their files are read."""
