"""What every layer talks about: the metrics, a recording's rows, and a job."""
