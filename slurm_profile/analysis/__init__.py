"""Pure functions from jobs to conclusions."""
