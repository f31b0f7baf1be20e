import sys
from pathlib import Path

from benchmarks.gpu_check import Check


def test_a_step_that_fails_or_hangs_hides_no_other():
    check = Check(Path("logs"), limit_s=0.5)
    check.run("hangs", [sys.executable, "-c", "import time; time.sleep(600)"])
    check.limit_s = 60
    check.run("fails", [sys.executable, "-c", "raise OSError('no such kernel')"])
    check.run("works", [sys.executable, "-c", "print('accuracy 1'); print('done')"], show="accuracy")
    assert [outcome.result for outcome in check.outcomes] == ["TIMED OUT", "FAILED", "ok"] and not check.passed
    assert all(text in check.table() for text in ("no such kernel", "logs/fails.log", "accuracy 1"))
