"""Covariance, profile intervals and posterior means."""
