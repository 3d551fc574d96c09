"""JSON-RPC over websockets."""
