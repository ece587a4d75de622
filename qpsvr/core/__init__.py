"""The mathematics: kernels, losses, problems, solutions and certificates. It imports nothing above it."""
