"""What clinicians work with: the worklist, pictures, verdicts, lab results, notices and figures."""
