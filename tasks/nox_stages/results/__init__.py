"""The stored formats: run folders, JUnit files and durations.

record.py defines run.json. merge.py adds a run to the earlier record, and verdict.py decides outcomes and the status.
store.py reads and writes run folders; an older record passes through migration.py as it is read, and a
new one through redaction.py before it is written.
"""
