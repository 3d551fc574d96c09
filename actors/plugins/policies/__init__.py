"""Listeners that decide: what may run, and what is tried again."""
