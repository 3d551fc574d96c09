"""The far end of a world. It runs in processes of its own and imports nothing of the runtime."""
