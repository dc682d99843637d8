"""What a device and the cloud say to each other, and on which MQTT topics."""
