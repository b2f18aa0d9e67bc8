"""Profile a job on one node: sample it, have its code named, and add up where its time went."""
