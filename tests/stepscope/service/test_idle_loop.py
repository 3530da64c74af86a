import threading

import pytest

import stepscope
from stepscope.catalog import Cancelled
from stepscope.service import Service, Settings
from tests.support.helpers import DEMO, until


def test_jobs_take_turns_in_one_thread_whatever_another_raises(caplog):
    turns = []

    def job_that(name, error=None):
        class Job:
            def __init__(self, service):
                pass

            def take_turn(self):
                turns.append((name, threading.current_thread()))
                if error:
                    raise error
                return len(turns) < 9

        return Job

    kinds = [job_that("fails", RuntimeError("broken")), job_that("gives way", Cancelled()), job_that("works")]
    with Service(Settings()) as service:
        jobs = [service.idle.job(kind, service) for kind in kinds]
        assert service.idle.job(kinds[0], service) is jobs[0]
        until(lambda: [name for name, _ in turns].count("works") >= 2)
    assert {name for name, _ in turns} == {"fails", "gives way", "works"}
    assert len({thread for _, thread in turns}) == 1
    assert "broken" in caplog.text


@pytest.mark.slow
def test_the_page_of_a_run_in_python_scores_its_suite(tmp_path):
    (tmp_path / "suite.csv").write_text("prompt,expected\nI thank you my good,lord\n")
    with stepscope.open(DEMO / "chat", suite=tmp_path / "suite.csv", threads=1) as run:
        run.ui()
        assert until(lambda: run.service.scores.get(run.checkpoints[-1].id))
