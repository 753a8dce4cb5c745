"""`python -m nox`, with supervisors that count in our own coverage report.

A supervisor starts with `-S`, which keeps out the start-up hook that measures every other child of a test.
"""

import runpy

from nox_stages.places.host import Host

as_shipped = Host.supervisor


def supervisor_with_site(host, env):
    command, variables = as_shipped(host, env)
    return [word for word in command if word != "-S"], variables


Host.supervisor = supervisor_with_site
runpy.run_module("nox", run_name="__main__", alter_sys=True)
