"""Callboard: an agent runtime for work that must not be lost."""
