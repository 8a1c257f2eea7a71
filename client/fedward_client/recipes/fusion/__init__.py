"""What `fusion` adds at a site."""
