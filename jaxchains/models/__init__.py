"""Ready-made chains."""

from jaxchains.models.urns import ehrenfest

__all__ = ["ehrenfest"]
