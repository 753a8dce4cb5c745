"""Scripts that Nox runs under the Python of a place or of an environment.

Each takes its input as arguments and prints any result as its last line. Most are run by path; a container's start-up
checks are passed as text to `python -c`. They cannot count on nox-stages being importable. A script that asks what the
environment would import first removes this folder from `sys.path`.

restore_owner.py, describe_plugins.py and render.py are the exceptions: they import the agent, and replay_plugins.py is
a part of the last. The scripts that check a container are passed as text, since its mounts are not yet known to work.
"""
