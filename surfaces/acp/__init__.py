"""The Agent Client Protocol, for editors. It is a client of a runtime in its own process."""
