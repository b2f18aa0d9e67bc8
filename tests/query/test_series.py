import numpy as np
import pytest

from slurm_profile.query.jobs import series
from support import MIB, load, record


def test_curves_from_picked_samples_follow_the_true_ones_and_keep_the_peak(monkeypatch):
    for node in range(8):
        peak = 900 * MIB if node == 5 else 100 * MIB
        usage = {"busy": lambda at: 4 if 0.3 < at < 0.6 else 1}
        usage["mem"] = lambda at, peak=peak: peak if at == 0.777 else 100 * MIB
        record(nodes=8, cpus=4, node=f"n{node}", samples=1000, **usage)
    whole = series.series_of(load())
    monkeypatch.setattr(series, "_MOST_READ", 1000)
    monkeypatch.setattr(series, "_MOST_PICKED", 1)
    picked = series.series_of(load())
    assert (whole.picks, picked.picks) == (0, 80)
    true, drawn = whole.total("cpu_cores"), picked.total("cpu_cores")
    assert drawn.mean() == pytest.approx(true.mean(), rel=0.01)
    assert np.mean(np.abs(drawn - true) > 0.01) < 0.04
    assert picked.total("mem_bytes").max() == 1600 * MIB
