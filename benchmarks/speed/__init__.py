"""How fast fedward is, beside its peers where it has one."""
