"""One study at the coordinator, from its offer to its signed release."""
