"""The worker, which answers devices' messages. It stores first, so a reply is a receipt."""
