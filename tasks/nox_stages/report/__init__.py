"""Validates the stored runs, merges their coverage, and writes the reports.

`inspection` sorts the run folders into valid runs and problems. `combine` merges the valid runs' data, by stage and
overall. `figures` has coverage.py write its own reports and reads the numbers back, so that ours always agree with
them. `summary` turns the runs and the numbers into sections, which `document` formats for the terminal and as
Markdown, and `page` as HTML, with `failures`, `all_tests`, `timeline` and `source_pages`. `builder` runs these steps in
a temporary folder that then replaces the last report.
"""
