"""A site's part in a census, in a sweep, and in a study that starts from a release."""
