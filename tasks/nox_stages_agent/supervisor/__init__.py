"""The process that runs a stage or a tool in its place, and ends everything below it when Nox goes away.

A stage is made of launches. For each, the scheduler chooses the tests, a process group starts pytest or the ranks,
and a monitor turns their messages into outcomes. Each launch has one inbox, and one thread that makes its decisions;
other threads only read pipes and sockets into that inbox. Launches that run at once share only the scheduler, which
has a lock. The supervisor imports nothing but the standard library.
"""
