from rallypoint_operator.metrics import JobMetrics

STALLED = {
    "phase": "Rendezvous",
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
    clock = [100.0]
    metrics = JobMetrics(lambda: clock[0])
    metrics.record("ml", "llama", STALLED, {"Crashed": 1})
    clock[0] += 7
    metrics.record("ml", "llama", STALLED, {"Crashed": 1})
    assert samples(metrics) == {
        ("ranks", "ml", "llama", "expected"): 8,
        ("ranks", "ml", "llama", "joined"): 6,
        ("ranks", "ml", "llama", "missing"): 2,
        ("missing_ranks", "ml", "llama", "ImagePull"): 2,
        ("phase_seconds", "ml", "llama", "Rendezvous"): 7,
        ("long_waits", "ml", "llama"): 0,
        ("restarts_total", "ml", "llama", "Crashed"): 1,
    }
    metrics.record("ml", "llama", STALLED | {"phase": "Failed"}, {})
    assert samples(metrics) == {("phase_seconds", "ml", "llama", "Failed"): 0}
    metrics.forget("ml", "llama")
    assert samples(metrics) == {}
