"""Work out the request for a workload's next run."""
