import zipfile

from tilewright.program.file.archive import digest


def rewrite(path, name, change, sealed=True):
    """Change one member of a saved program, as someone would who knew its format."""
    with zipfile.ZipFile(path) as archive:
        members, comment = {member: archive.read(member) for member in archive.namelist()}, archive.comment
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = comment
        for member, data in members.items():
            archive.writestr(member, data)
    if sealed:
        with path.open("r+b") as file:
            file.write(digest(file))
