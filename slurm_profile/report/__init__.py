"""Show jobs: as text, JSON, tables, charts and pages."""
