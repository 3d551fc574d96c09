"""Lifetimes: cells, services, hooks and composition. Knows nothing of models."""
