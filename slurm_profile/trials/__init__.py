"""Submit and follow experiments: sweeps, tuning, calibration and checks of advice."""
