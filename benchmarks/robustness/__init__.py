"""Long runs under faults and at scale."""
