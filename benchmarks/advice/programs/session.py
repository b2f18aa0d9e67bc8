"""An interactive session that loads a table, and then waits for a user who has gone home."""

import queue

import pandas as pd

table = pd.DataFrame({"value": range(1_000_000)})
print("The session is ready.", flush=True)
queue.Queue().get()
