from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.diagnosis.text import timestamp

STALLED = {
    "phase": "Rendezvous",
    "phaseTime": timestamp(100),
    "restartsByCause": {"PodLost": 1},
    "ranks": {"joined": 6, "expected": 8, "missing": "2-3"},
    "missing": [{"cause": "ImagePull", "rankCount": 2}],
}


def samples(metrics):
    return {
        (sample.name.removeprefix("rallypoint_job_"), *sample.labels.values()): sample.value
        for family in metrics.collect()
        for sample in family.samples
    }


def test_a_jobs_series_follow_its_status_and_go_with_it():
    causes = ("WorkerFailed", "PodLost", "RendezvousFailed", "StoreLost", "Stalled", "Disruption")
    restarts = {("restarts_total", "ml", "llama", cause): int(cause == "PodLost") for cause in causes}
    metrics = JobMetrics(lambda: 107)
    metrics.record("ml", "llama", STALLED)
    assert samples(metrics) == {
        ("ranks", "ml", "llama", "expected"): 8,
        ("ranks", "ml", "llama", "joined"): 6,
        ("ranks", "ml", "llama", "missing"): 2,
        ("missing_ranks", "ml", "llama", "ImagePull"): 2,
        ("phase_seconds", "ml", "llama", "Rendezvous"): 7,
        ("long_waits", "ml", "llama"): 0,
        **restarts,
    }
    metrics.record("ml", "llama", STALLED | {"phase": "Failed", "phaseTime": timestamp(107)})
    assert samples(metrics) == {("phase_seconds", "ml", "llama", "Failed"): 0, **restarts}
    metrics.forget("ml", "llama")
    assert samples(metrics) == {}
