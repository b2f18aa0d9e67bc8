"""The release. Layers import it from here, and not from the package with its API."""

__version__ = "0.5.0"
