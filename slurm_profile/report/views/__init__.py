"""What to show, by subject: words and tables that are ready for any medium."""
