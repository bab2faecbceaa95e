import os
import subprocess
import sys

PROGRAM = """
import logging, os
from headway.cli.service_log import log_to_stderr
log_to_stderr("headway.worker")
logging.getLogger("headway.events").info("not ours")
logging.getLogger("headway.worker").info("Let go.", exc_info=ValueError(os.environ["SOME_TOKEN"]))
"""


def test_a_secret_in_a_logged_error_is_masked():
    env = {**os.environ, "SOME_TOKEN": "a-secret-to-look-for"}
    said = subprocess.run([sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True).stderr
    assert said.endswith(" Let go.\nValueError: ***\n") and "not ours" not in said
