"""GitLab CI.

`provider` is the entry point. `pipeline_file` builds .gitlab/stages.yml, whose jobs select themselves with the `rules`
from `job_rules`. In a running job, `context` reads the event, and `log` folds sections.

GitLab requires the whole pipeline to pass, and gives the gate the artifacts of each job's last attempt only.
So this gate needs neither the other jobs' results nor their attempts.
"""

OWN_FILES = (".gitlab-ci.yml", ".gitlab/**/*.yml")
PATH = ".gitlab/stages.yml"
