"""Card shuffles."""
