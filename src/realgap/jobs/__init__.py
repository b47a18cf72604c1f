"""Runs jobs in local processes or on a cluster."""
