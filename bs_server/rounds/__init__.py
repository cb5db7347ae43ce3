"""The round logic: a state machine that takes messages and the time, and does no I/O."""
