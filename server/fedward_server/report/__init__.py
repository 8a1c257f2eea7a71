"""The study report, and the tables and figures for a paper."""
