"""A file is read whole, and little is done with it."""

import pandas as pd

with open("table.csv", "w") as file:
    rows = "".join(f"{n},{n / 7:.5f},{n % 13},{n * 3}\n" for n in range(100_000))
    file.writelines([rows] * 100)
table = pd.read_csv("table.csv", header=None)
table[1].mean()
