"""What follows from a solution's active set: exact leave-one-out, and derivatives by the parameters."""
