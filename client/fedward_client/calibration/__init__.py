"""A site's own thresholds: as a member, in a recalibration, or as a newcomer."""
