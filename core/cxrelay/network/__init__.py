"""Connections: the MQTT link, TLS, and the ports that we listen on."""
