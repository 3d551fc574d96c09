"""The Python client, whose public names are in `callboard.client`. Nothing here imports the runtime."""
