"""Training the small networks that find the lungs, the view and burnt-in text."""
