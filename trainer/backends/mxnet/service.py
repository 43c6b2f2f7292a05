"""The scheduler and server roles, and the watch that ends a job when one of its processes has died."""

import ctypes
import logging
import os
import signal
import threading
from typing import Any

from mxcompat import private
from trainer.distributed.cluster import check_service_variables

log = logging.getLogger("mxtrain")
LOST_PEER = 1
_EVERY_NODE = 7  # ps-lite's group of the scheduler, the servers and the workers


def create_kvstore(kind: str) -> Any:
    """A distributed kvstore whose process sends heartbeats."""
    from mxcompat.engine import mx

    os.environ.setdefault("PS_HEARTBEAT_INTERVAL", "1")
    return mx.kv.create(kind)


def serve() -> None:
    """Be the scheduler or the server that `DMLC_ROLE` names, until the workers are done."""
    check_service_variables()
    # With the role set, MXNet would serve from inside its own import, where nothing of ours can be unpickled.
    role = os.environ.pop("DMLC_ROLE")
    from mxcompat.engine import mx

    os.environ["DMLC_ROLE"] = role
    # A cluster signals every process of a job, and the workers need the servers until they have saved.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    kvstore = create_kvstore("dist")
    watch_for_dead_peers(kvstore)
    logging.getLogger().addHandler(logging.NullHandler())  # or the server switches on debug logging
    mx.kvstore.kvstore_server.KVStoreServer(kvstore).run()


def watch_for_dead_peers(kvstore: Any) -> threading.Event:
    """End this process when heartbeats stop, since MXNet would wait for ever. Set the event to end the watch.

    The scheduler sees workers and servers, and they see the scheduler: so one death ends them all in two rounds.
    """
    patience = int(os.environ.get("MXTRAIN_HEARTBEAT_TIMEOUT", "8"))
    engine, handle, finished = private.c_api(), kvstore.handle, threading.Event()

    def watch() -> None:
        dead, strikes = ctypes.c_int(), 0
        # A process that has just joined counts as dead until its first heartbeat, so one sighting is not enough.
        while strikes < 3:
            if finished.wait(1):
                return
            failed = engine.MXKVStoreGetNumDeadNode(handle, _EVERY_NODE, ctypes.byref(dead), patience)
            strikes = strikes + 1 if dead.value and not failed else 0
        log.error("a process of this job has stopped answering, so the job ends; start it again with --resume")
        os._exit(LOST_PEER)

    threading.Thread(target=watch, name="heartbeats", daemon=True).start()
    return finished
