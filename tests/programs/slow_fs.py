"""A FUSE file system with one file, `slow`, whose opens wait until the file RELEASE exists.

    slow_fs.py FOLDER RELEASE COMMAND...

It needs a mount namespace of its own. It mounts FOLDER, runs COMMAND, and adds a line to
RELEASE.log for each open that waits.
"""

import ctypes
import os
import struct
import subprocess
import sys
import threading
import time

LOOKUP, FORGET, GETATTR, OPEN, READ, INIT, INTERRUPT, BATCH_FORGET = 1, 2, 3, 14, 15, 26, 36, 42
ENOENT, ENOSYS = 2, 38
folder, release, *command = sys.argv[1:]
device = os.open("/dev/fuse", os.O_RDWR)


def reply(unique, body=b"", error=0):
    os.write(device, struct.pack("IiQ", 16 + len(body), -error, unique) + body)


def attributes(node):
    mode = 0o40755 if node == 1 else 0o100644
    return struct.pack("6Q10I", node, *[0] * 8, mode, 1, *[0] * 5)


def open_slowly(unique):
    with open(release + ".log", "a") as log:
        log.write("waiting\n")
    while not os.path.exists(release):
        time.sleep(0.01)
    reply(unique, bytes(16))


def serve():
    while True:
        request = os.read(device, 1 << 20)
        _, operation, unique, node = struct.unpack_from("IIQQ", request)
        if operation == INIT:
            reply(unique, struct.pack("4I2HI", 7, 31, 0, 0, 0, 0, 4096).ljust(64, b"\0"))
        elif operation == LOOKUP and request[40:] == b"slow\0":
            reply(unique, struct.pack("4Q2I", 2, 0, 60, 60, 0, 0) + attributes(2))
        elif operation == LOOKUP:
            reply(unique, error=ENOENT)
        elif operation == GETATTR:
            reply(unique, struct.pack("Q2I", 60, 0, 0) + attributes(node))
        elif operation == OPEN:
            threading.Thread(target=open_slowly, args=[unique], daemon=True).start()
        elif operation == READ:
            reply(unique)
        elif operation not in (FORGET, INTERRUPT, BATCH_FORGET):
            reply(unique, error=ENOSYS)


options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
libc = ctypes.CDLL(None, use_errno=True)
if libc.mount(b"slow", folder.encode(), b"fuse", 0, options.encode()):
    sys.exit(f"cannot mount: {os.strerror(ctypes.get_errno())}")
threading.Thread(target=serve, daemon=True).start()
os._exit(subprocess.call(command))
