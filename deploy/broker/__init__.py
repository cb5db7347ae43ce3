"""The MQTT broker of a run: its settings, accounts, certificates and process."""
