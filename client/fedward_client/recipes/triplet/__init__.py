"""What `triplet` adds at a site."""
