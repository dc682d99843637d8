"""What the device and the cloud agree on: imaging, bundles, messages and the MQTT link."""
