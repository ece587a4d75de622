"""Studies and benchmarks that write result tables. They use only the public names of qpsvr."""
