"""Gives the role "tool" to users' messages that hold nothing but tools' results."""

from langmem_rolling.messages.codec import load_message
from langmem_rolling.messages.providers.blocks import RESULTS
from langmem_rolling.messages.text import role_of
from langmem_rolling.storage.protocol import Session


def migrate(session: Session) -> None:
    # PostgreSQL looks for bytes in bytes with `position`, and SQLite with `instr`.
    holds = "instr(body, ?) > 0" if session.dialect == "sqlite" else "position(? IN body) > 0"
    kinds = [f'"{kind}"'.encode() for kind in sorted(RESULTS)]
    found = session.execute(
        f"""SELECT scope, id FROM memory_messages
            WHERE role = 'user' AND erased = 0 AND ({" OR ".join([holds] * len(kinds))})""",
        kinds,
    )
    for scope, key in list(found):
        where = "WHERE scope = ? AND id = ?"
        ((body,),) = session.execute(f"SELECT body FROM memory_messages {where}", [scope, key])
        if role_of(load_message(bytes(body))) == "tool":
            session.execute(f"UPDATE memory_messages SET role = 'tool' {where}", [scope, key])
