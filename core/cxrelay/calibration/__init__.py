"""Fitting a site's profile to its labelled films, for the cloud and for `evaluate` alike."""
