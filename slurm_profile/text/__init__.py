"""Words, units, numbers and times, as people read and type them."""
