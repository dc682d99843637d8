"""Who may connect to the broker: certificates from our own authority, or from AWS IoT Core."""
