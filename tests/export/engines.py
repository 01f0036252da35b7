"""Run one engine's statements from docs/teams/ in the working directory, and print the last four results.

It is a separate program because the engines start threads, which the tests' forks must not inherit.
"""

import json
import sys
from pathlib import Path

SQL_DIRECTORY = Path(__file__).parents[2] / "docs" / "teams"


def read_statements(engine):
    sql = (SQL_DIRECTORY / f"{engine}.sql").read_text("utf-8")
    return [statement for statement in sql.split(";") if statement.strip()]


def run_on_duckdb():
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        return [database.execute(statement).fetchall() for statement in read_statements("duckdb")][-4:]


def run_on_clickhouse():
    from chdb.session import Session

    with Session() as database:
        results = [
            database.query(statement, "JSONCompactEachRow").bytes()
            for statement in read_statements("clickhouse")
        ]
    return [list(map(json.loads, result.splitlines())) for result in results[-4:]]


if __name__ == "__main__":
    print(json.dumps({"duckdb": run_on_duckdb, "chdb": run_on_clickhouse}[sys.argv[1]](), default=str))
