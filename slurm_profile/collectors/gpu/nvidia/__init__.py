"""NVIDIA's cards, through its driver library NVML."""
