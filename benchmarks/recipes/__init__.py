"""What each published method gains, with its idea on and off."""
