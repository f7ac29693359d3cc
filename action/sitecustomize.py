"""Give LD_LIBRARY_PATH the job's own value again. The loader has already read it for this process."""

import os

own_path = os.environ.pop("PERFDOCTOR_JOB_LIBRARY_PATH", None)
if own_path:
    os.environ["LD_LIBRARY_PATH"] = own_path
elif own_path is not None:
    os.environ.pop("LD_LIBRARY_PATH", None)
