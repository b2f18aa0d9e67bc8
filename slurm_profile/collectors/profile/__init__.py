"""Sample where a job's threads are, and find out what that code is."""
