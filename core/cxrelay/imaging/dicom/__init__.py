"""Reading a DICOM file: its header, its patient, and its pixels as they are meant to be seen."""
