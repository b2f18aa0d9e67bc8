"""The command that asks NVIDIA's own tool about the card under test."""

import os

VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]


def smi(fields, *more):
    query = f"--query-gpu={fields}"
    return ["nvidia-smi", "-i", VISIBLE, query, "--format=csv,noheader,nounits", *more]
