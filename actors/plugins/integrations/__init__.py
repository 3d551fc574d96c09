"""Plugins that connect other programs."""
