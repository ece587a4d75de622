"""The fast SMO: compiled steps on blocks, with shrinking and a cache of kernel rows."""
