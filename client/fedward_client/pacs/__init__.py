"""`fedward pacs`: receives examinations over DICOM, and stores an answer in each one's study."""
