"""The site's archive, which keeps one row for each job in Parquet files."""
