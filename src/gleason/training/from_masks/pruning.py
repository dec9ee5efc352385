"""Cutting a trained segmentation network down to fewer channels, so that it is faster and answers much as before.

Each layer keeps the channels from which the others can best be predicted, and is then fitted by least squares to what
it gave before. The whole network then learns to imitate the one that it was cut from.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import torch
from scipy.linalg import lapack
from torch import Tensor, nn
from torch.nn import functional

from gleason.training.feed import chunks
from gleason.training.from_masks.loading import PatchFeed
from gleason.training.from_masks.sampling import Plan
from gleason.training.loop import Run, fit
from gleason.training.networks import Segmenter
from gleason.training.objectives.masks import MatchTeacher
from gleason.training.recipe import Optimisation, Recipe

_DISTILLING = Optimisation(learning_rate=8e-4, weight_decay=0.01, epochs=1, batch=16)
_SAMPLE_PIXELS = 2_500_000
_RIDGE = 1e-3  # of the inputs' mean square
_LEAST_VARIANCE = 1e-9  # of a channel that never fires


def prune_and_distil(teacher: Segmenter, plan: Plan, recipe: Recipe, run: Run) -> Segmenter:
    """A network of the recipe's width."""
    recipe = recipe.changed(pretrained=False, consistency=0)
    schedule = _DISTILLING.model_copy(update={"micro_batch": recipe.optimisation.micro_batch})
    patches = plan.first(recipe.optimisation.distilling_steps * schedule.batch)
    feed = PatchFeed(Plan(pool=patches), recipe, teacher.input_size)
    torch.manual_seed(recipe.seed)
    sample = patches[: max(2, _SAMPLE_PIXELS // teacher.input_size**2)]
    batches = chunks(sample, min(schedule.batch, schedule.micro_batch))
    student = Segmenter(recipe)
    kept = prune(teacher, student, [feed.augment(feed.read(batch)).inputs[0] for batch in batches])
    student.register_buffer("teacher_channels", kept)  # so that a checkpoint, and every process, has the same
    stage = run.later_stage("Teaching the pruned network", "pruned")
    fit(student, feed, [MatchTeacher(teacher, student)], schedule, stage, is_nearly_trained=True)
    del student.teacher_channels
    return student


@torch.no_grad()
def prune(wide: Segmenter, narrow: Segmenter, samples: Sequence[Tensor]) -> Tensor:
    """Set all the weights of `narrow` from those of `wide`. Returns the channels of the deepest map that it has kept.

    `samples` are batches of pixels. All the work is done on the CPU.
    """
    wide, narrow = wide.cpu().eval(), narrow.cpu().eval()
    kept: dict[nn.Module, Tensor] = {}
    twin_of = dict(zip(wide.modules(), narrow.modules(), strict=True))
    for convolutions, outputs in _coupled_layers(wide):
        covariance = sum(_by_cell(maps).T.cov() for _, _, maps in _calls(wide, outputs, samples))
        channels = _most_telling(torch.as_tensor(covariance), len(twin_of[convolutions[0]].get_parameter("weight")))
        kept |= dict.fromkeys(convolutions, channels)
    deepest_channels = channels

    following = dict(pairwise(wide.modules()))
    all_convolutions = [module for module in wide.modules() if isinstance(module, nn.Conv2d)]
    # In the order in which they run, so that each makes up for what those before it have lost.
    for original, _, _ in list(_calls(wide, all_convolutions, samples[:1])):
        conv = twin_of[original]
        assert isinstance(conv, nn.Conv2d)
        channels = kept.get(original, torch.arange(conv.out_channels))
        inputs = (maps for _, maps, _ in _calls(narrow, [conv], samples))
        wanted = (maps[:, channels] for _, _, maps in _calls(wide, [original], samples))
        offset = _fit_weights(conv, inputs, wanted)
        if conv.bias is not None:
            conv.bias.copy_(offset)
        else:
            _copy_batch_norm(following[original], twin_of[following[original]], channels, offset)
    return deepest_channels


def _coupled_layers(network: Segmenter) -> Iterator[tuple[list[nn.Module], list[nn.Module]]]:
    """Convolutions that must keep the same channels, with the layers that give those channels' activations.

    They come from shallow to deep. Within a stage of a ResNet, the outputs of all its blocks are added together.
    """
    resnet = network.encoder.body
    stages = [stage for name, stage in resnet.named_children() if name.startswith("layer")]
    for stage in stages:
        yield from (([block.conv1], [block.act1]) for block in stage)
        shortcut = stage[0].downsample[0] if stage[0].downsample else resnet.conv1
        yield [shortcut, *(block.conv2 for block in stage)], list(stage)


def _calls(
    network: nn.Module, layers: Sequence[nn.Module], samples: Sequence[Tensor]
) -> Iterator[tuple[nn.Module, Tensor, Tensor]]:
    """Each call of one of `layers` as `network` runs on `samples`: the layer, its input and its output."""
    for pixels in samples:
        calls: list[tuple[nn.Module, Tensor, Tensor]] = []
        hooks = [layer.register_forward_hook(_recorder(calls)) for layer in layers]
        network(pixels)
        for hook in hooks:
            hook.remove()
        yield from calls


def _recorder(calls: list[tuple[nn.Module, Tensor, Tensor]]) -> Callable[[nn.Module, tuple[Tensor], Tensor], None]:
    return lambda layer, inputs, output: calls.append((layer, inputs[0], output))


def _by_cell(maps: Tensor) -> Tensor:
    """From (batch, channels, ...) to (cells, channels)."""
    return maps.flatten(2).mT.flatten(0, 1)


def _most_telling(covariance: Tensor, count: int) -> Tensor:
    """`count` channels, each the one that those chosen before it predict worst: a pivoted Cholesky factorisation."""
    _, pivots, _, _ = lapack.dpstrf(covariance.double().numpy())
    return torch.tensor(sorted(pivots[:count] - 1), dtype=torch.int64)  # LAPACK counts from 1


def _fit_weights(conv: nn.Conv2d, inputs: Iterable[Tensor], wanted: Iterable[Tensor]) -> Tensor:
    """Set the weights that best give `wanted` from `inputs`, by ridge regression. Returns the intercepts."""
    assert not isinstance(conv.padding, str)
    taps = conv.weight[0].numel()
    gram = torch.zeros(taps + 1, taps + 1, dtype=torch.float64)
    products = torch.zeros(taps + 1, conv.out_channels, dtype=torch.float64)
    for maps, outputs in zip(inputs, wanted, strict=True):
        windows = _by_cell(functional.unfold(maps, conv.kernel_size, conv.dilation, conv.padding, conv.stride))
        windows = functional.pad(windows, (0, 1), value=1)
        gram += windows.T @ windows
        products += windows.T @ _by_cell(outputs)
    gram.diagonal()[:-1] += _RIDGE * gram.diagonal()[:-1].mean() + _LEAST_VARIANCE
    solution = torch.linalg.solve(gram, products).float()
    conv.weight.copy_(solution[:-1].T.reshape(conv.weight.shape))
    intercepts: Tensor = solution[-1]
    return intercepts


def _copy_batch_norm(source: nn.Module, target: nn.Module, channels: Tensor, offset: Tensor) -> None:
    """Make `target` do to its input what `source` does to those `channels` of that input plus `offset`."""
    state = {name: values[channels] if values.ndim else values for name, values in source.state_dict().items()}
    target.load_state_dict(state | {"running_mean": state["running_mean"] - offset})
