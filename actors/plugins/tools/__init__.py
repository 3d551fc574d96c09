"""What the model is offered."""
