"""Everything that can leave a site. A security review starts here."""
