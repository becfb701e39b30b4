"""What the scripts that write a release's files share."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import langmem_rolling
from tests.support.postgres import run_sql, scratch_database, with_options

SCHEMA = "released_memory"


def require_commit(commit):
    """Exit unless the package that is imported is that of a commit."""
    package = Path(langmem_rolling.__file__).parent
    if subprocess.run(["git", "diff", "--quiet", commit, "--", "."], cwd=package).returncode:
        sys.exit(f"{package} is not that of commit {commit}.")


def write_release(into, server, write, ask, *, may_differ):
    """Save the databases that `write` fills, and the answers and exports that `ask` gets.

    `may_differ` names the answers that needn't be the same on PostgreSQL as on SQLite.
    """
    with tempfile.TemporaryDirectory() as temporary, scratch_database(server) as url:
        folder = Path(temporary)
        write(folder / "memory.db")
        shutil.copyfile(folder / "memory.db", into / "memory.db")
        answers = ask(folder / "memory.db", into)

        run_sql(url, f"CREATE EXTENSION vector; CREATE SCHEMA {SCHEMA}")
        in_schema = with_options(url, options=f"-csearch_path={SCHEMA},public")
        write(in_schema)
        save(into / "postgres.sql", dump(url))
        on_postgres = ask(in_schema, folder)
    answers["on_postgres"] = {key: got for key, got in on_postgres.items() if got != answers[key]}
    assert answers["on_postgres"].keys() <= may_differ, answers["on_postgres"].keys()
    save(into / "expected.json", as_json(answers) + "\n")


def dump(url):
    """Return SQL that a driver can run as it is, in whichever schema leads the search path."""
    options = ["--rows-per-insert=100", "--no-owner", "--no-privileges", f"--schema={SCHEMA}"]
    sql = subprocess.check_output(["pg_dump", *options, url], encoding="utf-8")
    sql = re.sub(r"(?m)^(--|\\|SET |CREATE SCHEMA |SELECT pg_catalog\.set_config).*\n", "", sql)
    return re.sub(r";\n{3,}", ";\n\n", sql.replace(f"{SCHEMA}.", "")).strip() + "\n"


def as_json(value, indent=""):
    """Return JSON that opens onto several lines only what wouldn't fit on one."""
    line, inner = json.dumps(value, ensure_ascii=False), indent + " "
    if len(line) <= 160 or not isinstance(value, dict | list):
        return line
    if isinstance(value, list):
        rows = [inner + as_json(item, inner) for item in value]
    else:
        rows = [f"{inner}{json.dumps(key)}: {as_json(item, inner)}" for key, item in value.items()]
    return line[0] + "\n" + ",\n".join(rows) + "\n" + indent + line[-1]


def save(path, text):
    path.write_text(text, encoding="utf-8", newline="\n")
