"""What clinicians work with: the worklist, pictures, verdicts, notices and programme figures."""
