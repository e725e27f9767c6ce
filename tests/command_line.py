"""Calling the command as a user does, without the time that a new process takes."""

import base64
import json
import zlib

from typer.testing import CliRunner

from tilewright.cli.commands import app


def tilewright(*arguments, status=0):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def figures(*arguments):
    return json.loads(tilewright(*arguments, "--json").stdout)


def profiles_of(page):
    """Each profile of a page with its parts unpacked, but for their arrays."""
    data = json.loads(page.read_text().split('id="data">')[1].split("</script>")[0])
    parts = [json.loads(zlib.decompress(base64.b64decode(x)).partition(b"\n")[0]) for x in data["blobs"]]
    return [x | {name: parts[number] for name, number in x["parts"].items()} for x in data["profiles"]]
