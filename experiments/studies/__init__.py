"""Studies of accuracy. Their tasks are not timed, and so may run side by side or on a cluster."""
