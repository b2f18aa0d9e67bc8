"""Pure functions that decide to which command, file or stream the kernel's counts belong."""
