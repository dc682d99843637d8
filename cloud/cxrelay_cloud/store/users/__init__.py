"""Who may use the dashboard: accounts, passwords, tokens and the forms that they sent."""
