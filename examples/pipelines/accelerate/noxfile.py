import nox_stages

nox_stages.register()
