# Learns to read made-up strings of digits, from an iterator and with a metric of our own.
epochs: 4
model: {type: examples/ctc.py:get_symbol}
data:
  batch_size: 32
  train: {type: examples/ctc.py:DigitStrings, samples: 2000}
  val: {type: examples/ctc.py:DigitStrings, samples: 500}
optimizer: {type: adam, learning_rate: 0.01}
schedule: {type: cosine}
metrics: [examples/ctc.py:SequenceAccuracy]
checkpoint: {best: sequence_accuracy}
