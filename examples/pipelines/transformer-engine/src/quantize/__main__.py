"""One rank: prints the scale for its share of the arguments."""

import os
import sys

from quantize import scale_for

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
print(scale_for(map(float, sys.argv[1:][rank::size])))
