"""Who may use the dashboard: accounts, passwords and tokens."""
