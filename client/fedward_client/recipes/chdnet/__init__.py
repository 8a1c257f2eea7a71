"""What `chdnet` adds at a site."""
