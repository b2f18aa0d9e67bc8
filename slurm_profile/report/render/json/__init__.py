"""The JSON that users' scripts read. Keys may be added, but never changed or removed."""
