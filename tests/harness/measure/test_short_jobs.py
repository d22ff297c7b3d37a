"""A job shorter than 0.2 s is looped within each repeat."""

import pytest
from commands import measure, scripted, write_suite


@pytest.mark.parametrize(("delay", "loops"), [(0.03, 7), (0.15, 2), (0.5, 1)])
def test_a_short_job_is_looped_and_its_time_divided(tmp_path, monkeypatch, delay, loops):
    """The clock moves only when the sampler sleeps, once a job."""
    slept = []
    monkeypatch.setattr("harness.workers.worker.LEAST_SECONDS", 0.2)
    monkeypatch.setattr("time.perf_counter", lambda: sum(slept))
    monkeypatch.setattr("time.sleep", slept.append)
    suite = write_suite(tmp_path, {"a": scripted(delay=delay)}, samples=4, repeats=3, engine="eager")
    assert measure(suite, tmp_path / "run").timings["seconds"].tolist() == pytest.approx([delay] * 3)
    assert slept.count(delay) == 1 + 3 * loops  # the first is the pass that counts
