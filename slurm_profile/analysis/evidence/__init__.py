"""Facts about one job, worked out from its recordings, for findings and pages."""
