"""The standard form, to which every problem is brought, and which is all that methods and verdicts see."""
