"""`site archive` and `site prune`: keep a row for each job, and remove old recordings."""
