"""Facts: the event log and what is read from it. The only importer of apsw."""
