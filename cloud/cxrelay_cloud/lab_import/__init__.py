"""A laboratory's spreadsheet of results: reading it, and matching its rows to cases."""
