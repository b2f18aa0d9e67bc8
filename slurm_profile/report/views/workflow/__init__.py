"""Jobs that belong together: a workflow, or the tasks of an array."""
