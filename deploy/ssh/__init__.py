"""Clients on boards, over the system's OpenSSH."""
