"""How to show it, by medium: the terminal, pages, mail, JSON and exported files."""
