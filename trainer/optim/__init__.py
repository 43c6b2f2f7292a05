"""The options of optimizers and initializers, schedules, and weight averaging."""
