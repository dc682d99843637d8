"""The device's side of MQTT: sending cases and heartbeats, and taking in notices."""
