"""Plain services of the operating system: files, other programs and other users."""
