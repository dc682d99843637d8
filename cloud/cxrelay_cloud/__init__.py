"""The worker that finishes the ensemble, its store, and the dashboard."""
