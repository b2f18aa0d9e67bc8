"""Predict where and at what size a workload runs best."""
