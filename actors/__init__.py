"""The agent: sessions, model calls and tool calls."""
