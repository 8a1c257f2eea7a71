"""What a network makes of each example, and the caches that spare computing it twice."""
