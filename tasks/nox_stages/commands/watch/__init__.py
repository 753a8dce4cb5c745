"""`watch`: after each save, runs the tests of `--stage-quick`, and then the rest of `--stage-affected`.

saves.py turns file events and keys into the next thing to do. loop.py reads the settings and plans each run anew, so
it follows any change that a stage's own session would. Between runs it holds no lock and no GPU, only a `Standby`.
"""
