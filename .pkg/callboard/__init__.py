"""Callboard: an agent runtime for work that must not be lost."""

__version__ = "0.1.0"
