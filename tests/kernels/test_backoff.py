"""The thread limit that follows from the gains of parallel regions. Times are in seconds."""

from robustfast._kernels.core import run_backoff


def test_gains_keep_all_threads():
    assert run_backoff([(k, 1e-4) for k in range(5)], 8) == [8] * 5


def test_earlier_gains_absorb_one_stall():
    assert run_backoff([(0, 0.008), (0.01, -0.004), (0.02, 0)], 8) == [8, 8, 8]


def test_a_long_history_of_gains_does_not_hide_contention():
    assert run_backoff([(0, 100), (1, -0.006), (1.01, -0.006), (1.02, 0)], 8) == [8, 8, 8, 4]


def test_each_deficit_halves_the_threads_and_extends_the_backoff():
    stalls = [(0.001 * k, -0.004) for k in range(3)]
    assert run_backoff([*stalls, (1.99, 0), (2.01, 0)], 8) == [8, 4, 2, 1, 8]


def test_a_failed_retry_lengthens_the_backoff():
    assert run_backoff([(0, -0.002), (0.2, -0.002), (0.59, 0), (0.61, 0)], 2) == [2, 2, 1, 2]


def test_a_full_balance_resets_the_backoff_duration():
    gains = [(0, -0.002), (0.2, 0.02), (0.3, -0.012), (0.39, 0), (0.41, 0)]
    assert run_backoff(gains, 2) == [2, 2, 2, 1, 2]


def test_a_suspended_process_regains_its_threads_after_a_second():
    assert run_backoff([(0, -3600), (0.9, 0), (1.1, 0)], 2) == [2, 1, 2]
