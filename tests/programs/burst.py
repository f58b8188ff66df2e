"""Makes file calls back to back, and checks each result, until stdin has something to read."""

import os
import select
import sys
import threading
import time


def read(path):
    try:
        with open(path) as file:
            return file.read()
    except PermissionError:
        return "refused"


def rename_now_and_then():
    """Its calls are passed from the sprinter to the coach, and need the lock that an open holds."""
    while True:
        time.sleep(0.002)
        os.rename("moved", "moved")


threading.Thread(target=rename_now_and_then, daemon=True).start()
print("started", flush=True)
linked = os.open("linked-plain", os.O_WRONLY)
rounds = 0
while not select.select([sys.stdin], [], [], 0)[0]:
    rounds += 1
    for mask in 0o22, 0o77, 0o27:
        os.umask(mask)
        os.close(os.open("new", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        assert os.stat("new").st_mode & 0o777 == 0o666 & ~mask
        os.unlink("new")
        for _ in range(5):
            assert read("plain.txt") == "plain"
        assert read(".env") == read("secrets/token") == "refused"
        # A change time that the guard did not expect makes it search for other names again.
        os.pwrite(linked, b"plain", 0)
        assert (read("linked-plain"), read("linked-secret")) == ("plain", "refused")
print("checked", rounds > 0, os.sched_getscheduler(0), sorted(os.sched_getaffinity(0)))
