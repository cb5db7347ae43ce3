"""What travels between the base station and its clients, and the MQTT link that carries it."""
