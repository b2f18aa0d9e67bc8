"""The recording format, and its way from the spool to the store."""
