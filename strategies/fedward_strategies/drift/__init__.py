"""The statistics of a drift report: change since calibration, and distance from the federation."""
