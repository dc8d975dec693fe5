import os

# Tests use small networks, for which a second thread only competes with the processes that they start.
os.environ.setdefault("OMP_NUM_THREADS", "1")
