"""Charts as plain values. `render/` draws them, on a page or for a mail."""
