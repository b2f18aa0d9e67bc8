"""Review a whole cluster: its use, its waste and its bad nodes."""
