"""Lay views out for each medium: the terminal, pages, mail, JSON and exported files."""
