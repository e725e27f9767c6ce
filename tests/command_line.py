"""Calling the command as a user does, without the time that a new process takes."""

import json

from typer.testing import CliRunner

from tilewright.cli.commands import app


def tilewright(*arguments, status=0):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def figures(*arguments):
    return json.loads(tilewright(*arguments, "--json").stdout)


def profiles_of(page):
    return json.loads(page.read_text().split('id="data">')[1].split("</script>")[0])["profiles"]
