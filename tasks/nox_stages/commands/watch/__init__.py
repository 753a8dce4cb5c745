"""`watch`: runs the affected tests after each save.

changes.py turns file events and keys into the next thing to do. loop.py reads the settings and plans each run anew, so
it follows any change that a stage's own session would. Between runs it holds no lock and no GPU, only a `Standby`.
"""
