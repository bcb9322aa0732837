"""The command line."""

from jaxchains.cli.commands import main

__all__ = ["main"]
