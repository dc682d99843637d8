"""Answers every message from every device. It stores first, so a reply is a receipt."""
