"""What the recorder and the helper that reads a task's code agree on."""

HELPER = "slurm_profile.collectors.tasks.code"
SAME_FOR_ALL = "the same for all tasks"
LIMIT_S = 10
