"""Everything that a config describes, built and checked before a run folder is touched."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from iterators.data import Data, open_data
from iterators.source import Batch
from mxbase.errors import InputError
from mxbase.usercode import call_with_options, load_reference
from mxcompat.engine import mx
from symbols.graph.files import engine_message, explaining
from symbols.graph.layers import describe_layers
from trainer.backends.devices import FLOPS_PER_THREAD, choose_devices, choose_threads, split_batch
from trainer.backends.mxnet.asynchronous import AsynchronousUpdates, ServerOptimizer
from trainer.backends.mxnet.feed import FitBatch
from trainer.backends.mxnet.module import TrainingModule
from trainer.backends.mxnet.updates import Updates
from trainer.config.loader import LoadedConfig
from trainer.config.schema import Config
from trainer.distributed.cluster import Placement
from trainer.distributed.team import Team, choose_kind, joined
from trainer.metrics.history import Goal, Row, choose_goal
from trainer.metrics.scorer import Scorer
from trainer.monitor.build import check_options
from trainer.monitor.events import Hook
from trainer.optim.initializers import initial_values
from trainer.optim.optimizers import create_optimizer, decayed_names
from trainer.optim.schedule import Schedule
from trainer.training.network import Network, build_network, check_against_data

log = logging.getLogger("mxtrain")


@dataclass(frozen=True)
class Plan:
    """A config made concrete on this machine. Nothing is bound yet."""

    loaded: LoadedConfig
    devices: list[Any]
    threads: int
    team: Team
    data: Data
    network: Network
    user_hooks: dict[str, Hook]
    tiny: bool  # a step is too little work for a second thread, and so is mostly Python

    @property
    def config(self) -> Config:
        return self.loaded.config

    @functools.cached_property
    def schedule(self) -> Schedule:
        updates = -(-self.data.train.steps // self.config.accumulate)
        return Schedule(
            self.config.schedule.options, self.config.optimizer.options.learning_rate, self.config.epochs, updates
        )

    @functools.cached_property
    def stopping_goal(self) -> Goal | None:
        stopping = self.config.early_stopping
        return self._goal(stopping.metric, "early_stopping", "metric") if stopping else None

    @functools.cached_property
    def best_goal(self) -> Goal | None:
        name = self.config.checkpoint.best
        return self._goal(name, "checkpoint", "best") if name or not self.stopping_goal else self.stopping_goal

    def is_finished(self, epochs_done: int, history: Sequence[Row]) -> bool:
        """Whether the last epoch is over, or early stopping has ended the run."""
        goal, stopping = self.stopping_goal, self.config.early_stopping
        return epochs_done >= self.config.epochs or bool(goal and stopping and goal.has_stalled(history, stopping))

    def new_scorer(self) -> Scorer:
        """Empty metrics."""
        info = self.data.info
        return Scorer(
            self.config.metrics, self.network.heads, ignore_label=info.ignore_label, class_names=info.class_names
        )

    def bind(self) -> tuple[TrainingModule, Updates]:
        """The module with its first weights, and what updates them."""
        config, network, team = self.config, self.network, self.team
        with self.loaded.blaming("initializer"):
            shapes = {**network.parameters, **network.statistics}
            fresh = {name: shape for name, shape in shapes.items() if name not in network.pretrained}
            weights = initial_values(config.initializer, network.symbol, fresh, config.seed)
        rows = split_batch(config.data.batch_size, len(self.devices))[-1]
        symbol = network.training_symbol(config)
        with explaining(symbol, {name: (rows, *shape) for name, shape in network.inputs.items()}, "the model"):
            module = TrainingModule(network, symbol, self.devices, config.data.batch_size)
        module.set_params(weights, network.pretrained)
        samples = config.data.batch_size * config.accumulate * (team.workers if team.in_lockstep else 1)
        new_optimizer = functools.partial(
            create_optimizer,
            *(config.optimizer, network.symbol, module.trained, network.rate_scales),
            rescale_grad=1 / (samples * config.effective_loss_scale),
            multi_precision=config.dtype == "float16",
        )
        kind = AsynchronousUpdates if team.kind == "dist_async" else Updates
        return module, kind(module, new_optimizer, team)

    def seeded(self, module: TrainingModule, epoch: int, index: int, batch: Batch) -> FitBatch:
        """The batch with the seed of its step, if the network draws random numbers."""
        if not module.is_random:
            return FitBatch(batch, None)
        state = np.random.SeedSequence([self.config.seed, epoch, index, self.team.rank]).generate_state(1)
        return FitBatch(batch, int(state[0] >> 1))

    def _goal(self, name: str | None, *key: str) -> Goal | None:
        with self.loaded.blaming(*key):
            return choose_goal(name, self.new_scorer().directions, self.data.val is not None)


@contextlib.contextmanager
def planned(loaded: LoadedConfig, placement: Placement) -> Iterator[Plan]:
    """Check the config against the machine and the data, and join the other workers for as long as it is open."""
    config = loaded.config
    with loaded.blaming("devices"):
        devices = choose_devices(config.devices, placement.local_rank, placement.local_workers)
    with loaded.blaming("data", "batch_size"):
        split_batch(config.data.batch_size, len(devices))
    with loaded.blaming("kvstore"):
        kind = choose_kind(config.kvstore, devices, placement)
    _check_engine_limits(loaded, devices, kind)
    with (
        joined(kind, len(devices), placement, config.gradient_compression) as team,
        _explaining_engine_failures(config),
    ):
        if kind == "dist_async":
            team.kvstore.set_optimizer(ServerOptimizer())
        facts = {
            "seed": config.seed,
            "rank": team.rank,
            "workers": team.workers,
            "on_gpu": devices[0].device_type == "gpu",
        }
        data = open_data(config.data, config.augment, barrier=lambda: team.any(False), blaming=loaded.blaming, **facts)
        network = build_network(loaded, data.info)
        check_against_data(network, data, config.data.batch_size, len(devices) * team.workers)
        flops = config.data.batch_size * sum(
            layer.flops or 0 for layer in describe_layers(network.symbol, network.inputs)
        )
        threads = choose_threads(devices, flops, placement.local_workers)
        tiny = flops < FLOPS_PER_THREAD
        if config.data.prefetch is not None or tiny:
            # A second thread would hold a tiny step up at the interpreter's lock.
            data = replace(data, prefetch=config.data.prefetch or 0)
        plan = Plan(loaded, devices, threads, team, data, network, _load_hooks(loaded) if team.leads else {}, tiny)
        _check_names(plan)
        yield plan


def _check_engine_limits(loaded: LoadedConfig, devices: list[Any], kind: str) -> None:
    config = loaded.config
    with loaded.blaming("dtype"):
        if config.dtype == "float16" and devices[0].device_type == "cpu":
            raise InputError("float16 needs a GPU, since MXNet has no float16 convolution for the CPU; use float32")
        if config.dtype == "float16" and (config.gradient_compression or kind == "dist_async"):
            raise InputError("float16 works with neither gradient_compression nor dist_async; use float32")
    with loaded.blaming("gradient_compression"):
        if config.gradient_compression and not kind.startswith("dist"):
            raise InputError("it compresses what workers send; start several with `mxtrain launch`, or remove it")


def _load_hooks(loaded: LoadedConfig) -> dict[str, Hook]:
    """Keyed by class name, under which their state is saved, so that hooks can be added and their files moved."""
    hooks: dict[str, Hook] = {}
    for position, section in enumerate(loaded.config.hooks):
        with loaded.blaming("hooks", position):
            hook_class = load_reference(section.type)
            if not (isinstance(hook_class, type) and issubclass(hook_class, Hook)):
                raise InputError(f"{section.type} must be a subclass of trainer.monitor.Hook")
            name = hook_class.__name__
            while name in hooks:
                name += "+"
            hooks[name] = call_with_options(section.type, hook_class, section.options, {})
    return hooks


def _check_names(plan: Plan) -> None:
    """The names and globs that can only be checked once there is a symbol."""
    config, network, loaded = plan.config, plan.network, plan.loaded
    with loaded.blaming("metrics"):
        for source in filter(None, (plan.data.train, plan.data.val)):
            if missing := plan.new_scorer().labels - set(source.info.labels):
                raise InputError(f"there is no label {min(missing)}; the data has {', '.join(source.info.labels)}")
    with loaded.blaming("monitor"):
        check_options(config.monitor, network.symbol, [*network.inputs, *network.labels])
    with loaded.blaming("optimizer"):
        decayed_names(config.optimizer.options, list(network.parameters))
    if not (plan.best_goal or plan.stopping_goal):
        log.warning("this model has no loss or metric that can be reported, so no epoch will count as the best")


@contextlib.contextmanager
def _explaining_engine_failures(config: Config) -> Iterator[None]:
    try:
        yield
    except (mx.MXNetError, MemoryError, InputError) as error:
        text = f"{type(error).__name__} {error}".lower()
        if any(sign in text for sign in ("out of memory", "failed to allocate", "bad_alloc", "memoryerror")):
            raise InputError(
                f"out of memory with a batch size of {config.data.batch_size}; lower data.batch_size, "
                "and raise `accumulate` by the same factor to keep the size of an update"
            ) from error
        if isinstance(error, InputError):
            raise
        raise InputError(f"MXNet failed: {engine_message(error)}") from error
