"""Who belongs to the federation: enrolment, the roster and certificates."""
