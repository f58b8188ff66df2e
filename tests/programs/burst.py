"""Makes file calls back to back, and checks each result, until stdin has something to read."""

import os
import select
import sys
import threading


def read(path):
    try:
        with open(path) as file:
            return file.read()
    except PermissionError:
        return "refused"


print("started", flush=True)
rounds = 0
while not select.select([sys.stdin], [], [], 0)[0]:
    rounds += 1
    for mask in 0o22, 0o77, 0o27:
        os.umask(mask)
        os.close(os.open("new", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        assert os.stat("new").st_mode & 0o777 == 0o666 & ~mask
        os.unlink("new")
        for _ in range(20):
            assert read("plain.txt") == "plain"
        assert read(".env") == read("secrets/token") == "refused"
    # The test keeps giving these files new change times, so the guard must search again.
    assert (read("linked-secret"), read("linked-plain")) == ("refused", "plain")
    other = threading.Thread(target=lambda: print(read("plain.txt")))
    other.start()
    other.join()
print("checked", rounds > 0, os.sched_getscheduler(0), sorted(os.sched_getaffinity(0)))
