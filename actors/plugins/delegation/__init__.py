"""Subagents: sessions that work for other sessions."""
