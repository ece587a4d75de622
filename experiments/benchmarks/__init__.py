"""Benchmarks of speed and memory. Their tasks run on this machine, one at a time."""
