import subprocess

import pytest
from real_gpu.nvidia_smi import smi


@pytest.fixture(autouse=True)
def card(home, monkeypatch):
    fields = "uuid,name,driver_version,memory.total,enforced.power.limit"
    values = subprocess.check_output(smi(fields), text=True).strip().split(", ")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", values[0])
    return dict(zip(fields.split(","), values, strict=True))
