"""Computes the frozen beginning of any network once for each sample."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import MethodType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from eralab.models.block import evaluating

MOST_BYTES = 2**31  # of features; further samples are computed each time
ENTRY_BYTES = 1000  # that a sample costs beside its features

# One set of features at a time, by what made them. It outlives a run, so that a sweep's seeds share it.
_features: dict[bytes, dict[int, Tensor]] = {}


class _Reached(Exception):
    """Ends a forward pass early."""


class FeatureCache:
    """Stands in for `last`, the layer of `network` through which all that is frozen reaches the rest.

    Samples are known by their content, so a changed input never gets an old answer.
    """

    def __init__(self, network: nn.Module, last: nn.Module, example: Tensor) -> None:
        self.network, self.last, self.kind = network, last, _kind(example)
        # Kernels round differently at different batch sizes. One size lets a resumed run compute the same bits.
        self.batch_size = len(example)
        seeded = torch.Generator().manual_seed(0)
        self.multipliers = (2 * torch.randint(2**62, (example[0].numel(),), generator=seeded) + 1).to(example.device)
        self.noise = torch.randn(2, *example.shape[1:], generator=seeded).to(example.device)

    @classmethod
    def of(cls, network: nn.Module, example: Tensor) -> FeatureCache | None:
        """None unless the network has such a layer."""
        layers = _frozen_beginning(network, example.clone())
        for count in range(len(layers), 0, -1):
            cache, frozen = cls(network, layers[count - 1], example), nn.ModuleList(layers[:count])
            if list(frozen.parameters()) and cache._separates():
                cache._adopt(frozen)
                return cache
        return None

    @property
    def valid(self) -> bool:
        """False once a frozen weight has been changed or thawed."""
        return self.state == self._state()

    @contextmanager
    def serving(self, keep: bool = True) -> Iterator[None]:
        """While this lasts, the network's calls use the features at hand. With `keep`, new ones are added."""
        forward = self.network.forward

        def from_features(network: nn.Module, x: Tensor) -> Any:
            if network is not self.network:  # someone has made a deep copy in the meantime
                return type(network).forward(network, x)
            if _kind(x) != self.kind or any(part._forward_hooks for part in self.frozen.modules()):
                return forward(x)
            return self._finish(forward, self._look_up(forward, x, keep))

        with patch.object(self.network, "forward", MethodType(from_features, self.network)):
            yield

    def _look_up(self, forward: Callable[[Tensor], Any], x: Tensor, keep: bool) -> Tensor:
        # A multiply-add hash of the bits, which unlike hashlib's runs on a GPU.
        keys = (x.flatten(1).contiguous().view(torch.int32) * self.multipliers).sum(1).tolist()
        missing = [row for row, key in enumerate(keys) if key not in self.known]
        new: dict[int, Tensor] = {}
        for start in range(0, len(missing), self.batch_size):
            rows = missing[start : start + self.batch_size]
            features = self._begin(forward, x[(rows * self.batch_size)[: self.batch_size]])
            features = features[: len(rows)].to("cpu", copy=True)  # a GPU's memory is needed once the body thaws
            new |= {keys[row]: one for row, one in zip(rows, features, strict=True)}
        if keep and new and (len(self.known) + len(new)) * (features[0].nbytes + ENTRY_BYTES) <= MOST_BYTES:
            self.known |= new
        stacked = torch.stack([new[key] if key in new else self.known[key] for key in keys])
        return stacked.to(x.device).contiguous(memory_format=self.layout)

    def _begin(self, forward: Callable[[Tensor], Any], x: Tensor) -> Tensor:
        def stop(_: nn.Module, inputs: object, output: Tensor) -> None:
            raise _Reached(output)

        try:
            with self.last.register_forward_hook(stop), torch.no_grad():
                forward(x)
        except _Reached as reached:
            return reached.args[0]  # type: ignore[no-any-return]
        raise RuntimeError(f"The network did not call its frozen {type(self.last).__name__} this time.")

    def _finish(self, forward: Callable[[Tensor], Any], features: Tensor) -> Any:
        """The layers before `last` get one sample of NaN, which would show in the output if anything used them."""
        answers = iter([features])  # so that a layer which is called twice fails
        with patch.object(self.last, "forward", lambda *_, **__: next(answers)):
            return forward(torch.full_like(self.noise[:1], torch.nan))

    def _separates(self) -> bool:
        """Whether the output needs nothing else of the input, and training and validation can share the features."""
        forward = self.network.forward
        with suppress(Exception):  # whatever fails here runs as it is, without the cache
            features = self._begin(forward, self.noise)
            with evaluating(self.network):
                same = features.equal(self._begin(forward, self.noise))
                output = self._finish(forward, features)
            return same and len(features) == len(output) == len(self.noise) and not output.isnan().any()
        return False

    def _adopt(self, frozen: nn.Module) -> None:
        self.frozen = frozen
        self.state = self._state()
        # The features of fixed noise tell apart what the weights do not: the wiring, the precision and the device.
        features = self._begin(self.network.forward, self.noise)
        last = features.ndim == 4 and not features.is_contiguous()
        self.layout = torch.channels_last if last else torch.contiguous_format
        digest = hashlib.sha256(repr((self.batch_size, self.kind, features.device)).encode())
        for tensor in (features, *frozen.parameters(), *frozen.buffers()):
            digest.update(tensor.detach().flatten().cpu().view(torch.uint8).numpy())
        self.known = _features.get(digest.digest(), {})
        _features.clear()
        _features[digest.digest()] = self.known

    def _state(self) -> list[object]:
        # Not the buffers' versions, since DDP writes the same values into them at every step.
        weights = [(id(weight), weight._version, weight.requires_grad) for weight in self.frozen.parameters()]
        return [*weights, *map(id, self.frozen.buffers())]


def _kind(x: Tensor) -> tuple[object, ...]:
    return x.shape[1:], x.dtype, x.requires_grad, torch.is_autocast_enabled(x.device.type)


def _frozen_beginning(network: nn.Module, x: Tensor) -> list[nn.Module]:
    """The layers that finish before anything trains, draws a random number or mixes samples."""
    finished: list[nn.Module] = []

    def random_state() -> Tensor:
        return torch.get_rng_state() if x.is_cpu else torch.get_device_module(x.device).get_rng_state(x.device)

    def start(part: nn.Module, _: object) -> None:
        norm = isinstance(part, nn.modules.batchnorm._BatchNorm) and (part.training or part.running_mean is None)
        counts = part.training and getattr(part, "track_running_stats", False)
        if norm or counts or any(weight.requires_grad for weight in part.parameters(recurse=False)):
            raise _Reached

    def finish(part: nn.Module, _: object, output: object) -> None:
        if not random_state().equal(before) or getattr(output, "requires_grad", False):
            raise _Reached
        finished.append(part)

    before = random_state()
    with ExitStack() as hooks, suppress(_Reached), torch.enable_grad():
        hooks.enter_context(torch.random.fork_rng([] if x.is_cpu else [x.device], device_type=x.device.type))
        for part in network.modules():
            hooks.enter_context(part.register_forward_pre_hook(start))
            hooks.enter_context(part.register_forward_hook(finish))
        network(x)
    return finished
