"""The base station: rounds, the radio cell, policies, aggregation and run records."""
