from hypothesis import settings

# Seeded, so that a run repeats. No deadline, since the first call of a function compiles it.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")
