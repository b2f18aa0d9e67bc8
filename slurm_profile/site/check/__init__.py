"""`site check`: test that an install works."""
