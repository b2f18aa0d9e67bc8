"""The guard of a trial: it answers the system calls by which the trial changes files."""
