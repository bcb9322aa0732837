"""Bounds on the total-variation distance from stationarity."""
