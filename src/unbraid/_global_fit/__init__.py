"""Global fits: groups that have some parameters in common.

At fixed shared parameters the groups are independent, so the engine searches and optimizes each
alone. Newton's method then maximizes this profile likelihood in the shared parameters. Its
information is the sum of the groups' Schur complements, so time and memory are linear in the
number of groups.
"""
