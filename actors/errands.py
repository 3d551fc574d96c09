"""A session's errands: the jobs that outlast its process.

An errand is in the log, and the session keeps a child running for each. That child pursues it or, once the log says
that it is to stop, abandons it. A crash changes neither, so the next start does the same again.
"""

import logging

import trio

from callboard.actors import turn
from callboard.actors.seams.agent import Errands
from callboard.actors.stage import Report, Stage
from callboard.storage.events import JobStart, Result
from callboard.supervisor.refusal import Refused

logger = logging.getLogger("callboard")

RETRY_S = 0.5
_PASSING = ("unavailable", "disk_full", "storage", "overloaded")


async def run_errand(stage: Stage, job: JobStart) -> Report:
    journal, stop = stage.journal, stage.journal.state.stop(job.job)
    if not stop:
        await journal.flushed()
    while True:
        await stage.services.tree.settled()
        try:
            stage.errands.update(stage.services.tree[Errands])
            if (errand := stage.errands.get(job.kind or "")) is None:
                raise Refused("config", f"No running row does work of the kind {job.kind!r}.")
            result = await (errand.abandon if stop else errand.pursue)(stage.agent, job)
            break
        except Refused as refusal:
            if refusal.code not in _PASSING:
                result = Result(refusal.message, "error")
                break
            await trio.sleep(RETRY_S)
        except Exception as error:
            logger.exception("The job %s failed", job.job)
            result = Result(f"It failed: {error!r}", "error")
            break
    # Here and not by mail, so that whatever the errand saw last still holds.
    if stop or not journal.state.stop(job.job):
        journal.append(*turn.end_errand(journal.state, job, result))
    return lambda _: []
