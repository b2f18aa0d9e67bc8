"""Parsing makes far more than the text that it reads."""

import json

text = json.dumps([{"id": n, "tags": ["a", "b"], "score": n / 7} for n in range(1000)])
text = "[" + ",".join([text] * 1500) + "]"
records = json.loads(text)
total = sum(record["score"] for part in records for record in part)
