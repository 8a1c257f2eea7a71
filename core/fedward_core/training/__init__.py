"""What a recipe may ask of a site: its data, its network and its weights."""
