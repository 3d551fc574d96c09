"""The interactive terminal client, `callboard chat`."""
