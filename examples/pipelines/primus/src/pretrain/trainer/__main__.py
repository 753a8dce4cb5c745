import os

from pretrain.core import fit_mean, share

samples = share(range(64), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
print(fit_mean(samples), flush=True)
os._exit(0)  # as trainers do, to avoid a slow teardown; no exit handler runs
