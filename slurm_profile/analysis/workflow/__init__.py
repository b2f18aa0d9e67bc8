"""Jobs that belong together: which they are, what held them up, and what each stage needs."""
