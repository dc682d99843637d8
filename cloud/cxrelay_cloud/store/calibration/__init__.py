"""What each site has chosen: its profiles, and how many of its passed films are read."""
