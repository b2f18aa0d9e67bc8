"""A dictionary of small objects grows in a fast loop."""

counts = {}
for number in range(6_000_000):
    weight = number * number % 1000
    counts[f"word{number}"] = weight
