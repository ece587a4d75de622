"""Arrays, compilation, threads and linear algebra. Nothing here knows what a problem or a solver is."""
