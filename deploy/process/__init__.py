"""The base station and the clients as processes of this machine."""
