"""A client: local work, profiling, meters and uplink pacing."""
