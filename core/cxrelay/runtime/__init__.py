"""What lies under every program here: durable files, processes, services and LiteRT."""
