"""What a site sends out: digests, notices and statements."""
