"""Whether a target's mlx-lm can be imported. If not, that one cause stands for every error."""

import asyncio

from stopgap_harness.errors import OutsideTrouble
from stopgap_harness.running.own_tests import import_modules
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets.environments import Environment, Testable
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.targets.servers import RemoteServer

IMPORT_FAILS = "`import mlx_lm` fails: "


async def import_trouble(pool: Pool, target: Testable) -> str | None:
    is_as_locked = isinstance(target, Environment) and target.id in PINNED and not target.added
    if is_as_locked or isinstance(target, RemoteServer):
        return None
    attempt = (await import_modules(pool, target, ["mlx_lm"])).of("mlx_lm")
    return IMPORT_FAILS + attempt.detail if attempt.outcome == "failed" else None


def require_working(pool: Pool, target: Testable) -> None:
    pool.require([target])
    if trouble := asyncio.run(import_trouble(pool, target)):
        raise OutsideTrouble(f"{target.id}: {trouble}")
