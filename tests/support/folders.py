"""A folder as a value."""


def tree(folder):
    """Each file's bytes, each link's target, and None for a folder."""

    def content(path):
        if path.is_symlink():
            return str(path.readlink())
        return path.read_bytes() if path.is_file() else None

    return {path.relative_to(folder).as_posix(): content(path) for path in sorted(folder.rglob("*"))}
