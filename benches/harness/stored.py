"""How much a bridge has put in its SQLite file."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from .process import Server
from .subjects import DATABASE


def content_bytes(server: Server) -> int | None:
    """The length of every value in every table, since pages are too coarse for one turn. None without a file."""
    if not (server.directory / DATABASE).exists():
        return None
    # A copy, so that the bridge never meets another reader.
    with tempfile.TemporaryDirectory() as directory:
        for file in server.directory.glob(f"{DATABASE}*"):
            if file.is_file() and not file.name.endswith("-shm"):
                shutil.copy(file, directory)
        with closing(sqlite3.connect(Path(directory, DATABASE))) as database:
            columns = database.execute(
                "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'"
            ).fetchall()
            sums = (f'SELECT total(length(CAST("{column}" AS BLOB))) FROM "{table}"' for table, column in columns)
            return sum(int(database.execute(query).fetchone()[0]) for query in sums)


def disk_mib(server: Server) -> float:
    return sum(file.stat().st_size for file in server.directory.glob(f"{DATABASE}*")) / 2**20
