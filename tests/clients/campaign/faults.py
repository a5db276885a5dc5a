"""The faults. Each starts a trial's work, strikes, and says whether it hit that work while it ran."""

import os
import resource
import signal
import threading
import time

from .model import as_csv, make_rows

ANY_REQUEST = rb"."


def at_a_moment(trial, strike):
    trial.start()
    trial.wait_for_share(trial.dice.random())
    hit = trial.running()
    strike()
    return hit


def on_the_wire(trial, strike, marks=None, at_reply=None, wire=None, hang_up=False):
    """By default at any request or reply."""
    marks = marks or [ANY_REQUEST] * (1 + int(trial.dice.random() * trial.pace.requests))
    at_reply = trial.dice.random() < 0.5 if at_reply is None else at_reply
    started = threading.Event()
    with (wire or trial.site.wire).trap(marks, lambda: started.wait() and strike(), at_reply, hang_up) as trap:
        trial.start()
        started.set()
        trial.wait()
    return trap.sprung


def anywhere(trial, strike):
    """A commit is brief and matters most, so it gets a third of the strikes."""
    return on_the_wire(trial, strike, trial.commit_marks if trial.dice.random() < 1 / 3 else None)


def nothing(trial):
    trial.start()
    return False


def kill(trial):
    return at_a_moment(trial, trial.kill)


def kill_at_commit(trial):
    return on_the_wire(trial, trial.kill, trial.commit_marks)


def terminate(trial):
    return at_a_moment(trial, trial.terminate)


def pause(trial):
    """Meanwhile a rival tries the same import."""

    def strike():
        trial.process.send_signal(signal.SIGSTOP)
        try:
            trial.start_rival()
            time.sleep(trial.dice.random() * trial.longest_pause)
        finally:
            trial.process.send_signal(signal.SIGCONT)

    return at_a_moment(trial, strike)


def cut(trial):
    return on_the_wire(trial, lambda: False)


def lose_commit(trial):
    return on_the_wire(trial, lambda: False, trial.commit_marks, at_reply=False)


def lose_commit_reply(trial):
    return on_the_wire(trial, lambda: False, trial.commit_marks, at_reply=True)


def delay_commit(trial):
    """It reaches the store after its sender has lost the connection, and may have asked what became of it."""

    def strike():
        time.sleep(trial.dice.random())
        return True

    return on_the_wire(trial, strike, trial.commit_marks, at_reply=False, hang_up=True)


def stall(trial):
    def strike():
        trial.start_rival()
        time.sleep(trial.dice.random() * trial.longest_pause)
        return True

    return anywhere(trial, strike)


def outage(trial):
    def strike():
        trial.site.wire.down = True
        time.sleep(trial.dice.uniform(0.05, 0.3))
        trial.site.wire.down = False

    return anywhere(trial, strike)


def crash_store(trial):
    def strike():
        trial.world.postgres.crash()
        trial.world.postgres.start()

    return anywhere(trial, strike)


def fill_disk(trial):
    """No file may grow past a limit. A store behind a wire has no files here, so there it is the spool that fills."""
    trial.piped = trial.site.wire is not None
    # Stores differ widely in what they write, so small limits are the likelier.
    limit = int(trial.source.stat().st_size * (1 if trial.piped else 4) * trial.dice.random() ** 3)
    _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    trial.start()
    if trial.running():
        resource.prlimit(trial.process.pid, resource.RLIMIT_FSIZE, (limit, unlimited))
    trial.wait(2 * trial.pace.seconds + 0.5)
    # A consumer waits for room.
    if trial.running():
        resource.prlimit(trial.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    trial.wait()
    return trial.process.returncode != 0


def rewrite(trial, content):
    """In place, with the process stopped, so that it cannot take a half-written file for a whole one."""

    def strike():
        trial.process.send_signal(signal.SIGSTOP)
        if trial.process.returncode is None:
            os.waitid(os.P_PID, trial.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        trial.source.write_bytes(content)
        trial.process.send_signal(signal.SIGCONT)

    original = trial.source.read_bytes()
    hit = at_a_moment(trial, strike)
    trial.wait()
    trial.source.write_bytes(original)
    return hit


def change_source(trial):
    ids = [row[0] for row in trial.rows]
    rows = make_rows(trial.dice, ids[: trial.dice.choice([len(ids) // 2, len(ids)])], len(trial.rows[0]))
    trial.allow_instead(rows)
    return rewrite(trial, as_csv(rows))


def cut_source_short(trial):
    """Compressed, since a plain file that ends between two rows is whole."""
    trial.compress_source()
    content = trial.source.read_bytes()
    return rewrite(trial, content[: trial.dice.randrange(len(content))])


def lose_client(trial):
    return on_the_wire(trial, lambda: False, [ANY_REQUEST] * trial.dice.randint(2, 6), wire=trial.through_wire())


def lose_clients(trial):
    """All that are talking to one replica at that moment."""
    wire = trial.through_wire()

    def strike():
        wire.down = True
        time.sleep(0.2)
        wire.down = False

    return at_a_moment(trial, strike)


# Each with the traits that it needs of the store and of the work.
FAULTS = {
    "kill -9": (kill, set()),
    "kill -9 at the commit": (kill_at_commit, {"wire"}),
    "SIGTERM": (terminate, {"finite"}),
    "pause, with a rival": (pause, set()),
    "connection cut": (cut, {"wire"}),
    "commit lost": (lose_commit, {"wire"}),
    "commit's reply lost": (lose_commit_reply, {"wire"}),
    "commit arrives late": (delay_commit, {"wire"}),
    "stall, with a rival": (stall, {"wire"}),
    "store unreachable": (outage, {"wire"}),
    "store crashes": (crash_store, {"crash"}),
    "disk full": (fill_disk, {"spools"}),
    "source changes": (change_source, {"one file"}),
    "source ends early": (cut_source_short, {"one file"}),
    "client vanishes": (lose_client, {"client"}),
    "clients vanish": (lose_clients, {"clients"}),
}
