"""Look for signs that the tasks of a step divide its work among them."""
