"""The only aggregation path: pairwise masks and a self mask, signed, with no secret sharing.

After Bonawitz et al., CCS 2017. `fixed_point` puts numbers in the ring, `masks` hides them, `tags`
proves their sum to the sites, and `cohort` holds the checks that all parties make alike.
"""
