"""Run with a cluster's address: what a review asks gives the same answers on Ray as here.

It is a process of its own because Ray reads the test cluster's settings only when it is imported.
"""

import sys
from dataclasses import replace

from stepscope.features.findings import Subject, review_now
from stepscope.service import Service, Settings
from stepscope.service.batch import Batch, MemoryStore, ReplyRequest, ScoreRequest, command_batch

if __name__ == "__main__":
    with Service(Settings(threads=1)) as service:
        plain = ReplyRequest("ROMEO:", 1, 8)
        loud = replace(plain, exaggerate=2, since=service.entry("demo-30"))
        work = [(service.entry("demo-3000"), [plain, loud, ScoreRequest("Ay, my", "lord")])]
        with command_batch(service, sys.argv[1], store=MemoryStore(), at_once=1) as batch:
            (there,) = batch.run(work)
        found = review_now(service, Subject([service.add("demo-100", "demo-3000")]), sys.argv[1])
        assert "learnt" in [finding.kind for finding in found.findings], found
        assert not service.pool.residents()
        (here,) = Batch(service, MemoryStore(), at_once=1).run(work)
    assert there.failure is None, there.failure
    assert there.answers == here.answers
