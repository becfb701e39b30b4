"""The record of erasures whose bytes may still lie in the database's files."""

from datetime import datetime

from langmem_rolling.storage.columns import pack_time
from langmem_rolling.storage.protocol import Database, Session


def request(session: Session, now: datetime) -> None:
    """Note, in the erasure's own transaction, that a scrub is owed."""
    session.execute("INSERT INTO memory_scrubs (created_at) VALUES (?)", [pack_time(now)])


def finish(database: Database) -> None:
    """Do the scrubs that are owed, such as one that a crash interrupted."""
    with database.read() as session:
        ((newest,),) = session.execute("SELECT MAX(id) FROM memory_scrubs")
    if newest is not None:
        database.scrub()
        with database.write() as session:
            session.execute("DELETE FROM memory_scrubs WHERE id <= ?", [newest])
