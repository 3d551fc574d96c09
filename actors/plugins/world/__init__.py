"""Where files and commands are."""
