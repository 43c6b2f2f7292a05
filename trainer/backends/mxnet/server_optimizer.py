"""The optimizer that the servers of a `dist_async` job run."""

from typing import Any

from mxcompat.engine import mx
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
