"""The wrapper: `profjob -- COMMAND` runs a command, and records it from inside its job."""
