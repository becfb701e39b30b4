"""Reads a PostgreSQL URL in such a way that no part of its password can reach a message."""

import os
import re
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from langmem_rolling.errors import InvalidInputError

# SQLAlchemy's URLs name a driver, and apps tend to have theirs in that form.
_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
_DEFAULTS = {
    "fallback_application_name": "langmem-rolling",
    # A server that vanishes without closing its sockets is noticed in half a minute.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}
_CONNECT_SECONDS = "5"
_SEARCH_PATH = re.compile(r"(?<!\S)(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)", re.IGNORECASE)


def read_url(url: str) -> tuple[str, dict[str, Any], dict[str, str]]:
    """Return a name that is safe to show, libpq's options, and the settings to make once connected.

    A string of `key=value` pairs is read too.
    """
    given = _parse(url.strip())
    if given is None:
        raise InvalidInputError(
            "The database URL can't be read (it is not shown, since it may hold a password). "
            "Write postgresql://user:password@host:port/name?option=value with libpq's options, "
            "and percent-encode any @ / ? & % or space in a value, as urllib.parse.quote(value, "
            'safe="") does.'
        )
    port = f":{given['port']}" if "port" in given else ""
    name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
    patience = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_SECONDS)}
    options, settings = {**_DEFAULTS, **patience, **given, "client_encoding": "UTF8"}, {}
    # PgBouncer refuses a search path among the options at start-up.
    at_start = options.get("options", os.environ.get("PGOPTIONS", ""))
    for path in _SEARCH_PATH.findall(at_start):
        options["options"] = _SEARCH_PATH.sub("", at_start).strip()
        settings["search_path"] = re.sub(r"\\(.)", r"\1", path)
    return name, options, settings


def _parse(url: str) -> dict[str, Any] | None:
    if scheme := _SCHEME.match(url):
        rest = url[scheme.end() :]
        if _is_ambiguous(rest):
            return None
        url = f"postgresql://{rest}"
    # libpq's complaints quote the URL, so they are dropped and not chained.
    with suppress(psycopg.Error, UnicodeError):
        options = conninfo_to_dict(url)
        if "\0" not in url and re.fullmatch("[0-9,]*", str(options.get("port", ""))):
            return options
    return None


def _is_ambiguous(rest: str) -> bool:
    """Tell whether libpq would take a piece of the password for a host, a user or a name."""
    authority, _, path = rest.partition("/")
    return bool(re.search(r"(@|\?.*=).*@", authority, re.DOTALL)) or "@" in path.partition("?")[0]
