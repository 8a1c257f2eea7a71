"""Messages, keys and the ledger."""
