"""Leave two gaps in the heap, the later a closer fit for a step. Print each step's new pages."""

import ctypes
import json
import resource

import helpers
from helpers.toolbox.runs.workspace import Workspace

SIZE = 100_000_000
devices = helpers.setup(simulate=False).devices
workspace = Workspace()
pages = []
with workspace.kept(devices):
    libc = workspace.libc
    blocks = [libc.malloc(int(SIZE * share)) for share in (1.2, 0.5, 1.05, 0.5)]
    for gap in blocks[::2]:
        libc.free(ctypes.c_void_p(gap))
    for _ in range(5):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        workspace.make_room(SIZE)
        block = libc.malloc(SIZE)
        ctypes.memset(block, 1, SIZE)
        libc.free(ctypes.c_void_p(block))
        pages.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
print(json.dumps(pages))
