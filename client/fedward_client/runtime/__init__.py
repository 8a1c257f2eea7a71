"""The running site (`fedward site run`), its status and its self-check."""
