"""Ways in. None holds agent logic."""
