"""The only aggregation path: pairwise masks and a self mask, signed, with no secret sharing.

After Bonawitz et al., CCS 2017. `fixed_point` puts numbers in the ring, `masks` hides them, and
`cohort` holds the checks that sites, the coordinator and an auditor all make alike.
"""
