"""The cloud: the worker that diagnoses cases, the store, the dashboard and exports."""
