"""Settings shared by the API servers."""

import os
import sys

threads = 8
timeout = 0
graceful_timeout = 2
keepalive = 30
limit_request_line = 8190  # Apache's default, which fronts most clouds
control_socket_disable = True
accesslog = "-"
access_log_format = 'access %(t)s "%(r)s" %(s)s %(b)sB %(M)sms "%(a)s"'


def post_fork(server: object, worker: object) -> None:
    # The OpenStack applications parse the command line as their own.
    sys.argv[1:] = os.environ.get("APP_ARGS", "").splitlines()
