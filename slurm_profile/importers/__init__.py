"""Read tables of runs as people and spreadsheets save them."""
