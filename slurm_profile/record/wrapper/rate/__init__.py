"""`--rate`: read a rate from the workload's output, and pass that output on byte for byte."""
