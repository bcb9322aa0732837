"""The command line."""

from jaxchains.cli.analyze import analyze_command
from jaxchains.cli.commands import main

main.add_command(analyze_command)

__all__ = ["main"]
