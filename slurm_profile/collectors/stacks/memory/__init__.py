"""Which of a Python program's lines gained its memory."""
