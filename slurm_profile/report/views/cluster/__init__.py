"""The cluster's report."""
