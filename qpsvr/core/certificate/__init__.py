"""The proof of how near optimal an answer is. ``compute`` is the way in, and ``report`` the result."""
