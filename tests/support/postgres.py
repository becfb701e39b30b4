"""Scratch databases on the PostgreSQL server that the tests and benchmarks are given."""

import uuid
from contextlib import contextmanager
from urllib.parse import quote, urlencode, urlsplit

SERVER_VARIABLE = "LANGMEM_ROLLING_TEST_POSTGRES"


def run_sql(url, sql, params=None):
    """Run one statement outside any transaction, and return its rows."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql, params)
        return cursor.fetchall() if cursor.description else []


def with_options(url, **options):
    return url + ("&" if "?" in url else "?") + urlencode(options, quote_via=quote)


@contextmanager
def scratch_database(server, clauses=""):
    """Create a database, give its URL, and drop it."""
    name = f"scratch_{uuid.uuid4().hex}"
    run_sql(server, f"CREATE DATABASE {name} {clauses}")
    try:
        parts = urlsplit(server)
        yield f"postgresql://{parts.netloc}/{name}" + (parts.query and f"?{parts.query}")
    finally:
        run_sql(server, f"DROP DATABASE {name} WITH (FORCE)")
