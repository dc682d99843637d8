"""The clinic's own page of results. It needs no link."""
