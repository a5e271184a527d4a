import threading

from sidflow.lib.training.turns import in_turns


def test_jobs_that_keep_to_their_time_run_in_this_thread():
    assert in_turns([(threading.get_ident, 60)] * 3) == [threading.get_ident()] * 3


def test_later_jobs_pass_one_that_overruns():
    last_is_done = threading.Event()
    jobs = [(lambda: last_is_done.wait(60), 0.01), (lambda: "second", 60), (last_is_done.set, 60)]
    assert in_turns(jobs) == [True, "second", None]
