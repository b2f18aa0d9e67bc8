"""Answer questions about many jobs, in SQL over one row for each."""
