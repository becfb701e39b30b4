"""What the whole suite shares: a database on each back end, and a sealed environment."""

import os
import uuid
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import SERVER_VARIABLE, scratch_database, with_options
from tests.support.postgres_server import find_programs, private_server

NO_POSTGRES = (
    f"PostgreSQL was not tested: install the postgres extra, and set {SERVER_VARIABLE} "
    "to a superuser's URL on a server with pgvector"
)
# No test may spend a developer's money, send traces, or open their own memory.
_OUTSIDE = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GOOGLE_API_", "GEMINI_", "LANGSMITH_")
_OUTSIDE += ("LANGCHAIN_", "LANGMEM_ROLLING_")

for _name in list(os.environ):
    if _name.startswith(_OUTSIDE) and not _name.startswith("LANGMEM_ROLLING_TEST_"):
        del os.environ[_name]

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=2_000)
settings.load_profile("quick")


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """An empty database's location, on each back end in turn."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "memory.db")


@pytest.fixture
def postgres_url(_postgres_database):
    """The URL of an empty PostgreSQL schema, from which pgvector can be reached."""
    schema = f"test_{uuid.uuid4().hex}"
    _postgres_database.admin.execute(f"CREATE SCHEMA {schema}")
    yield with_options(
        _postgres_database.url, options=f"-csearch_path={schema},public", application_name=schema
    )
    _postgres_database.admin.execute(
        f"""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE application_name = '{schema}';
            DROP SCHEMA {schema} CASCADE"""
    )


@pytest.fixture(scope="session")
def postgres_server():
    """A superuser's URL on the PostgreSQL server that the tests may use."""
    if not os.environ.get(SERVER_VARIABLE):
        pytest.skip(NO_POSTGRES)
    pytest.importorskip("psycopg_pool", reason=NO_POSTGRES)
    return os.environ[SERVER_VARIABLE]


@pytest.fixture(scope="session")
def own_server(postgres_server):
    """A PostgreSQL server with a password, which a test may stop if it starts it again."""
    programs = find_programs(postgres_server)
    if programs is None:
        pytest.skip("restarts need PostgreSQL's programs on this machine")
    with private_server(programs) as server:
        yield server


@pytest.fixture(scope="session")
def _postgres_database(postgres_server):
    """A database for this process alone: building an index waits for all others in the same one."""
    import psycopg

    with scratch_database(postgres_server) as url, psycopg.connect(url, autocommit=True) as admin:
        admin.execute("CREATE EXTENSION vector")
        yield SimpleNamespace(url=url, admin=admin)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _judge_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _judge_skip((yield))


def _judge_skip(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if os.environ.get("CI") == "true":
            report.outcome, report.longrepr = "failed", f"Nothing may be skipped in CI. {reason}"
        elif NO_POSTGRES in reason:
            # pytest's summary gives one line to each place that skips.
            report.longrepr = (__file__, 1, reason)
    return report
