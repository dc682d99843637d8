"""How results leave the device: as files, and as DICOM reports to a PACS."""
