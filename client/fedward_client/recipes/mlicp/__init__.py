"""What `mlicp` adds at a site."""
