"""How films arrive: in a watched folder, or on the DICOM port."""
