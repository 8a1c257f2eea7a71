"""A site's drift report: its reference, its record of looks, and the page. All stay at the site."""
