"""From each device's gradients to new weights: accumulate, sum through the kvstore, check, apply.

Every device applies the summed gradient to its own replica, as MXNet does with `MXNET_UPDATE_ON_KVSTORE=0`. So the
optimizer's state is always at hand to save, and a step can be refused after the sum has been sent on its way.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mxcompat import private
from mxcompat.engine import mx
from trainer.backends.mxnet.finiteness import finiteness_check
from trainer.backends.mxnet.module import TrainingModule
from trainer.backends.mxnet.replica import Replica
from trainer.distributed.team import Team

_OWN_NUMBERS = ("m_schedule", "last_lr", "cur_lr")  # state that Nadam and LARS keep outside their arrays


class Updates:
    """Updates a module's weights in step with the other devices and workers."""

    def __init__(self, module: TrainingModule, create_optimizer: Callable[[], Any], team: Team) -> None:
        self.module, self.kvstore, self._compression = module, team.kvstore, team.compression
        self.count = 0  # updates that the optimizer's state has seen
        self._gradients = [gradient for device in module.gradients for gradient in device]
        self.gradients_are_finite = finiteness_check(self._gradients)
        self._held: list[Any] = []
        self._held_batches = 0
        # Sums get arrays of their own, so that hooks and the check still see each device's share.
        self._summed = module.gradients
        if self.kvstore:
            self._summed = [[gradient.zeros_like() for gradient in device] for device in module.gradients]
        self._replicas = [Replica(create_optimizer(), *pair) for pair in zip(module.weights, self._summed, strict=True)]
        self.optimizer = self._replicas[0].optimizer
        private.adopt_optimizer(module, self.optimizer)

    def connect(self) -> None:
        """Make the kvstore's keys, once the weights have the values that training starts from."""
        if self.kvstore:
            self.kvstore.init(self.module.trained, [array.as_in_context(mx.cpu()) for array in self.module.weights[0]])

    def hold(self) -> None:
        """Keep this batch's gradients for a later update."""
        self._held = self._held or [gradient.zeros_like() for gradient in self._gradients]
        for held, gradient in zip(self._held, self._gradients, strict=True):
            if self._held_batches:
                held += gradient
            else:
                gradient.copyto(held)
        self._held_batches += 1

    def gather(self, full_batches: int) -> None:
        """Add what was held, and start the sum over devices and workers while the backward pass still runs."""
        batches, self._held_batches = self._held_batches + 1, 0
        if batches > 1:
            for held, gradient in zip(self._held, self._gradients, strict=True):
                gradient += held
        if batches < full_batches:  # an epoch's last update may have fewer batches to average
            for gradient in self._gradients:
                gradient *= full_batches / batches
        self._send()

    def apply(self, rate: float) -> None:
        """Move the weights."""
        for replica in self._replicas:
            replica.update(rate)
        self.count += 1

    def catch_up(self) -> None:
        """Make this worker's weights the job's latest, which in lockstep they always are."""

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The optimizer's arrays, keyed `PARAMETER/POSITION` whatever the devices, and its plain numbers."""
        arrays = {
            f"{name}/{position}": array.asnumpy()
            for index, name in enumerate(self.module.trained)
            for position, array in enumerate(self._replicas[0].state_arrays(index))
        }
        numbers = {name: getattr(self.optimizer, name) for name in _OWN_NUMBERS if hasattr(self.optimizer, name)}
        return arrays, {"updates": self.count, **numbers}

    def restore(self, arrays: Mapping[str, np.ndarray], numbers: Mapping[str, Any]) -> list[str]:
        """Take back what `state` gave, and return the parameters that it did not fit."""
        self.count = numbers["updates"]
        unfitted = set()
        for replica in self._replicas:
            replica.optimizer.begin_num_update = replica.optimizer.num_update = self.count
            vars(replica.optimizer).update({name: numbers[name] for name in _OWN_NUMBERS if name in numbers})
            for index, name in enumerate(self.module.trained):
                targets = replica.state_arrays(index)
                keys = [f"{name}/{position}" for position in range(len(targets) + 1)]
                if [key in arrays for key in keys] != [True] * len(targets) + [False]:
                    unfitted.add(name)
                    continue
                for target, key in zip(targets, keys, strict=False):
                    private.copy_from_host(target, arrays[key])
        return [name for name in self.module.trained if name in unfitted]

    def _send(self) -> None:
        if self.kvstore:
            self._exchange(self._summed)

    def _exchange(self, targets: list[list[Any]]) -> None:
        for index, name in enumerate(self.module.trained):
            gradients, results = [device[index] for device in self.module.gradients], [each[index] for each in targets]
            if self._compression:  # pushpull refuses compression
                self.kvstore.push(name, gradients, priority=-index)
                self.kvstore.pull(name, results, priority=-index)
            else:
                self.kvstore.pushpull(name, gradients, results, priority=-index)
