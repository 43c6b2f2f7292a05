"""ResNet-50 on a record file in stock MXNet, whose fusion is on; prints images/s. Arguments: RECORDS STEPS BATCH."""

import sys
import time

from benchmarks.plain_symbols import mx, resnet50

steps, rows = int(sys.argv[2]), int(sys.argv[3])
scales = {f"{name}_{channel}": value for name, value in (("mean", 115), ("std", 58)) for channel in "rgb"}
batches = mx.io.ImageRecordIter(
    path_imgrec=sys.argv[1],
    data_shape=(3, 224, 224),
    resize=256,
    batch_size=rows,
    preprocess_threads=1,
    prefetch_buffer=1,  # or much of so short a file is decoded before the clock starts
    verbose=False,
    **scales,
)
module = mx.mod.Module(resnet50())
module.bind(batches.provide_data, batches.provide_label, for_training=False)
module.init_params(mx.init.Xavier())
times = []
for _ in range(1 + steps):
    module.forward(batches.next())
    module.get_outputs()[0].asnumpy().argsort()
    times.append(time.perf_counter())
print(steps * rows / (times[-1] - times[0]))
