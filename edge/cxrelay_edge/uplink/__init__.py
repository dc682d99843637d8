"""The device's side of MQTT: sending cases and heartbeats, and receiving the cloud's answers."""
