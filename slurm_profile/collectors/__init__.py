"""Collectors read one kernel or driver interface each, and know nothing of SQLite."""
