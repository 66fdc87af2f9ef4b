"""The jobs that need no script: `check FILE` and `refresh DATASET`."""

from __future__ import annotations

import os
import sys

import hdb
from hdb.checks import results
from hdb.checks.rules import BadRule, read_rules
from hdb.checks.running import is_live
from tick.errors import Error
from tickplant.scheduling.context import job
from tickplant.scheduling.folder import OPERATOR


def check(path: str) -> int:
    sys.path.append(os.path.dirname(path))  # for a check's module:function
    run, rules = job(), read_rules(path)
    live = [rule for rule in rules if is_live(rule)]
    if live and run.user != OPERATOR:
        cause = "a stale feed is watched only from tickplant.toml"
        rules = [BadRule(rule.origin, cause) if is_live(rule) else rule for rule in rules]
    elif live and len(live) == len(rules):
        return 0
    found = hdb.check(run.db, rules, run.date, run.calendar, run.closures)
    causes = results.causes(found)
    print(*causes.values(), results.summary(found), sep="\n")
    if causes or run.session_close:  # a day off does not show that a fault has gone
        run.send("findings", "", causes)
    return int(len(results.having(found, results.FAILURES)) > 0)


def refresh(name: str) -> int:
    print(job().db.dataset(name).refresh())
    return 0


if __name__ == "__main__":
    try:
        sys.exit({"check": check, "refresh": refresh}[sys.argv[1]](sys.argv[2]))
    except Error as error:
        sys.exit(str(error))
