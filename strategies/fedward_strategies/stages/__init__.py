"""The stages that recipes are built from. Each file has the coordinator's half and the site's."""
