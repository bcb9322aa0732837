"""What every result shares: views, save and load."""
