"""A job's processes, as /proc describes them."""
