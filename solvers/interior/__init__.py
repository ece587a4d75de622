"""An interior-point method, which ``Hybrid`` uses for kernels with few explicit features."""
