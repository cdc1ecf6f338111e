"""Take steps in an awkward heap, and print each one's new pages.

With "gaps" the heap has two, the later a closer fit. With "clutter" it has none, and each step
keeps some memory that it takes during its work, and some that it takes after.
"""

import ctypes
import json
import resource
import sys

import helpers
from helpers.toolbox.runs.workspace import Workspace

SIZE = 100_000_000
SMALL = 500_000
devices = helpers.setup(simulate=False).devices
workspace = Workspace()
pages = []
with workspace.kept(devices):
    libc = workspace.libc
    if sys.argv[1] == "gaps":
        blocks = [libc.malloc(int(SIZE * share)) for share in (1.2, 0.5, 1.05, 0.5)]
        for gap in blocks[::2]:
            libc.free(ctypes.c_void_p(gap))
    else:
        for _ in range(100):
            libc.malloc(SMALL)
    clutter = SMALL if sys.argv[1] == "clutter" else 0
    for _ in range(5):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        workspace.make_room(SIZE)
        block = libc.malloc(SIZE)
        ctypes.memset(block, 1, SIZE)
        libc.malloc(clutter)
        libc.free(ctypes.c_void_p(block))
        libc.malloc(clutter)
        pages.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
print(json.dumps(pages))
