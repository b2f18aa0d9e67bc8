"""Find one job, and merge its recordings into a `Job`."""
