"""Turn sources into a recording."""
