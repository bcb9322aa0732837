"""Metropolis, schedules, annealing and tempering."""
