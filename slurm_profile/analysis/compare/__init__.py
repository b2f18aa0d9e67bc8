"""Compare the runs of one workload."""
