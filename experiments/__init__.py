"""Studies and benchmarks that write result tables. All but ``peak`` use only the public names of qpsvr."""
