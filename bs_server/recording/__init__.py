"""Everything that happens to a round after it closed, off the next one's critical path."""
