"""Scripts that draw the studies' tables, and the teaching figures."""
