"""`dist_async`: the servers own the weights and the optimizer, and apply each gradient as it arrives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mxcompat.engine import mx
from trainer.backends.mxnet.updates import Updates
from trainer.optim.schedule import Schedule


class ServerOptimizer(mx.optimizer.Optimizer):
    """What the servers run. MXNet sends it to them pickled, and they call it for every key, weight or not.

    Made without an optimizer, it only serves the sums that workers make before training starts.
    """

    def __init__(
        self, optimizer: Any = None, first_key: int = 0, plan: tuple[Schedule, int, int] | None = None
    ) -> None:
        super().__init__()
        self.optimizer, self.first_key, self.plan = optimizer, first_key, plan

    def create_state(self, index: int, weight: Any) -> Any:
        return self.optimizer.create_state(index - self.first_key, weight) if self._is_weight(index) else None

    def update(self, index: int, weight: Any, grad: Any, state: Any) -> None:
        if not self._is_weight(index):  # a sum over the workers
            mx.nd.elemwise_add(weight, grad, out=weight)
            return
        assert self.plan
        schedule, updates_done, workers = self.plan
        self.optimizer.lr = schedule.at(updates_done + self.optimizer.num_update // workers)
        self.optimizer.update(index - self.first_key, weight, grad, state)

    def _is_weight(self, key: int) -> bool:
        return self.optimizer is not None and key - self.first_key in self.optimizer.idx2name


class AsynchronousUpdates(Updates):
    """Sends gradients that have passed the check, and takes back whatever the weights are by then."""

    def hand_over(self, first_key: int, schedule: Schedule, updates_done: int) -> None:
        """Give the servers the optimizer. They know keys by number, in the order in which workers made them."""
        plan = (schedule, updates_done, self.kvstore.num_workers)
        self.kvstore.set_optimizer(ServerOptimizer(self.optimizer, first_key, plan))

    def apply(self, rate: float) -> None:
        self._exchange(self.module.weights)

    def catch_up(self) -> None:
        for index, name in enumerate(self.module.trained):
            self.kvstore.pull(name, [device[index] for device in self.module.weights])

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        return {}, {"updates": 0}

    def restore(self, arrays: Mapping[str, np.ndarray], numbers: Mapping[str, Any]) -> list[str]:
        return []

    def _send(self) -> None:
        """Nothing leaves before the check, since the servers would apply it."""
