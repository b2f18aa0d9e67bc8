"""One job, in words and tables."""
