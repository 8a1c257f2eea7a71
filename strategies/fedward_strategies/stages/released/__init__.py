"""The coordinator's half of protocol 1's stages. Audits of stored studies replay them."""
