"""One module per command. Each offers `command`, and imports what is heavy inside it."""
