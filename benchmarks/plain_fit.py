"""Stock `Module.fit` on one batch over and over; prints images/s. Arguments: NETWORK STEPS BATCH C H W."""

import sys
import time

from benchmarks import plain_symbols
from benchmarks.plain_symbols import mx

steps, *shape = map(int, sys.argv[2:])


class OneBatch(mx.io.DataIter):
    provide_data = (mx.io.DataDesc("data", tuple(shape)),)
    provide_label = (mx.io.DataDesc("softmax_label", (shape[0],)),)
    batch = mx.io.DataBatch([mx.nd.random.normal(shape=shape)], [mx.nd.arange(shape[0]) % 10])

    def __iter__(self) -> object:
        return iter([self.batch] * (3 + steps))


def note_time(progress: mx.model.BatchEndParam) -> None:
    if progress.nbatch in (2, 2 + steps):
        mx.nd.waitall()
        times.append(time.perf_counter())


times: list[float] = []
mx.mod.Module(getattr(plain_symbols, sys.argv[1])()).fit(
    OneBatch(),
    num_epoch=1,
    initializer=mx.init.Xavier("gaussian", "in", 2),
    optimizer_params={"learning_rate": 0.001, "momentum": 0.9, "wd": 1e-4},
    batch_end_callback=note_time,
)
print(steps * shape[0] / (times[1] - times[0]))
