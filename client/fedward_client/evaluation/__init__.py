"""A site's results on its own test patients, and its report."""
