"""The one training loop: any network, feed and objectives, on a CPU, a GPU or several of either."""

import io
import itertools
import math
import pickle
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gleason.datasets.tables.rows import write_table
from gleason.errors import GleasonError, UsageError
from gleason.files import checksum, write_atomically
from gleason.threads import OnStage
from gleason.training.devices import CudaGraph, accelerator, seed_device
from gleason.training.feed import Batch, Feed, Request, chunks, load_batches, validation_requests
from gleason.training.objectives import Objective
from gleason.training.recipe import Optimisation

Curves = list[dict[str, float]]

CHECKPOINT = "checkpoint.pt"
CHECKPOINT_SECONDS = 120
_WARM_UP_SHARE = 0.03


@dataclass(frozen=True)
class Run:
    """Where a run keeps its checkpoint and curves. `identity` tells whether a checkpoint there is this run's."""

    folder: Path
    identity: str
    seed: int = 0
    stage: str = "Training"
    on_progress: OnStage = lambda stage, done, total: None

    def on_step(self, done: float, total: int) -> None:
        self.on_progress(self.stage, done, total)

    def later_stage(self, stage: str, folder: str) -> "Run":
        """The run of a further stage. Its folder is named for the identity, so no stale checkpoint is in its way."""
        return replace(self, folder=self.folder / f"{folder}-{checksum(self.identity)[:8]}", stage=stage)


def fit(
    network: nn.Module,
    feed: Feed[Any],
    objectives: Sequence[Objective],
    schedule: Optimisation,
    run: Run,
    *,
    is_nearly_trained: bool = False,
) -> Curves:
    """Train `network` in place, from its checkpoint if there is one. Returns a row of figures per epoch.

    One that `is_nearly_trained` runs as it does when it grades, since a batch's own statistics would only add noise.
    """
    trainer = _Trainer(network, feed, objectives, schedule, run)
    trainer.resume()
    trainer.train(is_nearly_trained)
    return trainer.curves


class _Tally:
    """Running sums of the loss and the accuracy. They stay on the device, since reading one waits for it."""

    def __init__(self, device: torch.device) -> None:
        self.sums = torch.zeros(4, device=device)  # loss, batches, right answers, all answers

    def add(self, loss: Tensor, hits: Sequence[Tensor | None]) -> None:
        self.sums[0].add_(loss.detach())
        self.sums[1].add_(1)
        for counts in hits:
            if counts is not None:
                self.sums[2:].add_(counts)

    def means(self, part: str) -> dict[str, float]:
        loss, batches, right, judged = self.sums.tolist()
        return {f"{part}_loss": loss / max(1, batches), f"{part}_accuracy": right / max(1, judged)}


class _Trainer:
    def __init__(
        self, network: nn.Module, feed: Feed[Any], objectives: Sequence[Objective], schedule: Optimisation, run: Run
    ) -> None:
        self.network, self.feed, self.objectives, self.schedule, self.run = network, feed, objectives, schedule, run
        self.machine = accelerator()
        network.to(self.machine.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.prepared, self.optimiser = self.machine.prepare(network, _optimiser(network, schedule))
        self.steps = [self._share_out(batch) for batch in chunks(range(len(feed.epoch(0))), schedule.batch)]
        self.total_steps = len(self.steps) * schedule.epochs
        self.validation = validation_requests(feed, schedule.micro_batch)
        self.graphs: dict[object, CudaGraph] = {}
        self.progress = torch.zeros((), device=self.machine.device)
        self.saved_at = time.monotonic()

        self.step = 0
        self.curves: Curves = []
        self.tally = _Tally(self.machine.device)
        self.seconds = 0.0  # in the steps of this epoch

    def train(self, is_nearly_trained: bool) -> None:
        self.run.on_step(self.step, self.total_steps)
        epochs = range(len(self.curves), self.schedule.epochs)
        batches = load_batches(self.feed, self._requests(epochs, self.step))
        for epoch in epochs:
            self.prepared.train(not is_nearly_trained)
            for micro_batches in self._steps_left(epoch, self.step):
                started = time.perf_counter()
                self._take_step(batches, len(micro_batches))
                self.seconds += time.perf_counter() - started
                if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
                    self._save()
                self.run.on_step(self.step, self.total_steps)
            self._end_epoch(batches)
        if epochs:
            self._save()
        self.machine.unwrap_model(self.prepared, keep_fp32_wrapper=False).eval()  # back to full precision

    def _share_out(self, batch: Sequence[int]) -> list[Sequence[int]]:
        """This process's micro-batches of one step. Every process gets as many, none of a single item."""
        processes, rank = self.machine.num_processes, self.machine.process_index
        rounds = math.ceil(len(batch) / (processes * self.schedule.micro_batch))
        size = max(2, math.ceil(len(batch) / (processes * rounds)))
        filled = list(itertools.islice(itertools.cycle(batch), size * processes * rounds))
        return chunks(filled, size)[rank::processes]

    def _steps_left(self, epoch: int, done: int) -> list[list[Sequence[int]]]:
        return self.steps[max(0, done - epoch * len(self.steps)) :]

    def _requests(self, epochs: range, done: int) -> Iterator[Request]:
        """Every batch that the rest of the run will take, so that one set of loaders can read ahead throughout."""
        for epoch in epochs:
            for micro_batches in self._steps_left(epoch, done):
                yield from (Request(epoch, positions) for positions in micro_batches)
            yield from self.validation

    def _take_step(self, batches: Iterator[Batch], count: int) -> None:
        self.progress.fill_(self.step / self.total_steps)
        for group in self.optimiser.param_groups:
            group["lr"] = group["rate_share"] * _learning_rate(self.schedule, self.step, self.total_steps)
        for remaining in reversed(range(count)):
            batch = next(batches)
            seed = hash((self.run.seed, self.step, remaining, self.machine.process_index)) % 2**32
            seed_device(self.machine.device, seed)
            with self.machine.no_sync(self.prepared) if remaining else nullcontext():
                self._add_gradients(batch, count)
        self.optimiser.step()
        self.optimiser.zero_grad(set_to_none=False)  # a CUDA graph adds to the very tensors that it recorded
        self.step += 1

    def _add_gradients(self, batch: Batch, count: int) -> None:
        """Of one of a step's `count` micro-batches."""

        def work(on_device: Batch) -> None:
            loss = self._judge(self.prepared, self.feed.augment(on_device), self.tally)
            self.machine.backward(loss / count)

        is_one_gpu = self.machine.device.type == "cuda" and self.machine.num_processes == 1
        if not (self.schedule.cuda_graph and is_one_gpu):
            work(batch.to(self.machine.device))
            return
        key = (count, *(tensor.shape for tensor in batch.tensors()))
        if key not in self.graphs:
            self.graphs[key] = CudaGraph(work, batch)
        self.graphs[key](batch)

    def _judge(self, network: nn.Module, batch: Batch, tally: _Tally) -> Tensor:
        """The sum of the objectives' losses, which is also added to `tally`."""
        output = network(*batch.inputs)
        loss = torch.stack([objective.loss(output, batch, self.progress) for objective in self.objectives]).sum()
        with torch.no_grad():
            tally.add(loss, [objective.hits(output, batch) for objective in self.objectives])
        return loss

    def _end_epoch(self, batches: Iterator[Batch]) -> None:
        self._require_finite_loss()
        self.prepared.eval()
        held_out = _Tally(self.machine.device)
        with torch.no_grad():
            for batch in itertools.islice(batches, len(self.validation)):
                self._judge(self.network, batch.to(self.machine.device), held_out)
        figures = self.tally.means("train") | (held_out.means("validation") if self.validation else {})
        self.curves.append({"epoch": len(self.curves) + 1} | figures | {"seconds": self.seconds})
        self.tally.sums.zero_()
        self.seconds = 0.0
        if self.machine.is_main_process:
            write_table(self.run.folder / "curves.csv", self.curves)

    def _require_finite_loss(self) -> None:
        if not self.tally.sums.isfinite().all():
            raise GleasonError(f"training diverged by step {self.step}; lower the learning_rate")

    def _save(self) -> None:
        self._require_finite_loss()
        self.saved_at = time.monotonic()
        if not self.machine.is_main_process:
            return
        state = {
            "identity": self.run.identity,
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "step": self.step,
            "curves": self.curves,
            "tally": self.tally.sums,
            "times": {"seconds": self.seconds},
        }
        content = io.BytesIO()  # in memory first: torch would turn a full disk into an error of its own
        torch.save(state, content)
        write_atomically(self.run.folder / CHECKPOINT, content.getvalue())

    def resume(self) -> None:
        path = self.run.folder / CHECKPOINT
        if not path.exists():
            return
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
            raise UsageError(f"the checkpoint {path} is damaged; delete it to start again") from error
        if state["identity"] != self.run.identity:
            raise UsageError(f"{path} is from another recipe or other data; delete it, or choose another output")
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.tally.sums.copy_(state["tally"])
        self.step, self.curves, self.seconds = state["step"], state["curves"], state["times"]["seconds"]


def _optimiser(network: nn.Module, schedule: Optimisation) -> torch.optim.Optimizer:
    """The part of the network that is named `encoder`, if there is one, has a learning rate of its own."""
    by_share: dict[float, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        share = schedule.encoder_rate if schedule.encoder_rate and name.startswith("encoder.") else 1
        by_share.setdefault(share, []).append(parameter)
    groups = [{"params": parameters, "rate_share": share} for share, parameters in by_share.items()]
    if schedule.optimiser == "adadelta":
        return torch.optim.Adadelta(groups, schedule.learning_rate, rho=0.95, eps=1e-7)
    if schedule.optimiser == "sgd":
        return torch.optim.SGD(groups, schedule.learning_rate, momentum=0.9, nesterov=True)
    return torch.optim.AdamW(groups, schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True)


def _learning_rate(schedule: Optimisation, step: int, total: int) -> float:
    if schedule.schedule == "constant":
        return schedule.learning_rate
    warm = min(1, (step + 1) / (_WARM_UP_SHARE * total))
    return schedule.learning_rate * warm * (1 + math.cos(math.pi * step / total)) / 2
