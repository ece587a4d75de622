"""The fast solvers on any standard form: several equalities, several functions, and constraints."""
