"""The `tilewright` command."""

from tilewright.cli.commands import app


def main() -> None:
    app(prog_name="tilewright")
