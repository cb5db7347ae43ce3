"""Where a run's parts run: in virtual time, as processes, containers, boards or pods."""
