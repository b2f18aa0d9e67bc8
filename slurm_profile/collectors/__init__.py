"""Sources of counters. Each reads one kernel interface and knows nothing of SQLite or time."""
