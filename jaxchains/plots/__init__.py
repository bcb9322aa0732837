"""Arrays to figures. Matplotlib loads on first use."""
