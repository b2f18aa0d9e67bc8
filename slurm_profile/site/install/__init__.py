"""`site install` and `site uninstall`: the hooks, their paths and their daemons."""
