"""What plugins provide, consume and listen to."""
