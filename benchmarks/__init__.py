"""Measurements of speed and accuracy beside peers. Each module runs with `python -m benchmarks.NAME`."""
