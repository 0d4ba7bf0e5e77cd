"""Runs a float program: on a device, or on the CPU in float64, with or without added noise."""

import itertools

import torch
import torch.nn.functional as F

import tarry


def _laid_out(values, layout):
    """A tensor that holds these values, and the function that views them in it."""
    if layout == "reversed":
        order = list(reversed(range(values.dim())))
        return values.permute(order).contiguous(), lambda t: t.permute(order)
    if layout == "channels_last" and values.dim() > 2:
        return values.movedim(1, -1).contiguous(), lambda t: t.movedim(-1, 1)
    # A kernel that reads beside the view finds NaN.
    if layout == "sliced":
        return F.pad(values, (1, 2), value=torch.nan), lambda t: t[..., 1:-2]
    if layout == "gaps":
        return F.pad(values[..., None], (1, 0), value=torch.nan), lambda t: t[..., 1]
    return values, lambda t: t


class _BothWays(torch.autograd.Function):
    """Applies a function to a value, and later to its gradient."""

    @staticmethod
    def forward(context, x, function):
        context.function = function
        return function(x)

    @staticmethod
    def backward(context, gradient):
        return context.function(gradient), None


class Runner:
    """With `exact`, the program's inputs are widened to float64.

    With a `noise_seed` too, each line's result and its gradient are moved at random, by as much as
    rounding to the program's dtype could move them.

    On the CPU every operand and gradient is made contiguous, since eager's `batch_norm` has wrong
    gradients for a weight with gaps and for some layouts of a batch of one.
    """

    def __init__(self, program, device, exact=False, noise_seed=None):
        self.program, self.device = program, device
        self.dtype = torch.float64 if exact else program.dtype
        self.noise = None if noise_seed is None else torch.Generator().manual_seed(noise_seed)
        self.weights = {}

    def run(self):
        """The results of all rounds, on the host, by the round's number and a name."""
        results = {}
        with torch.set_grad_enabled(self.program.training):
            for number, lines in enumerate(self.program.rounds):
                self.round = number
                for name, result in self._run_round(lines).items():
                    results[number, name] = result.detach().to("cpu", copy=True)
        return results

    def _run_round(self, lines):
        self.numbers, self.leaves, self.results = itertools.count(), {}, {}
        scope = {"torch": torch, "F": F, "dtype": self.dtype}
        scope["wide"] = torch.promote_types(self.dtype, torch.float32)
        for function in (
            self.data,
            self.weight,
            self.mask,
            self.cut,
            self.keep,
            self.write_weights,
        ):
            scope[function.__name__] = function
        for line in lines:
            exec(line, scope)
            if self.device == "cpu" and (name := line.partition(" = ")[0]) in scope:
                scope[name] = _BothWays.apply(scope[name], self._plain)
        output = self.results["output"] = scope.pop("x")
        # What no name holds at the cut is fused away.
        scope.clear()
        if output.requires_grad:
            weights = self._draw(output.shape, 1, -1).to(self.device)
            found = torch.autograd.grad(
                output, list(self.leaves.values()), weights, allow_unused=True
            )
            for name, gradient in zip(self.leaves, found, strict=True):
                if gradient is not None:
                    self.results[f"gradient of {name}"] = gradient
        return self.results

    def _plain(self, x):
        x = x.clone(memory_format=torch.contiguous_format)
        if not self.noise:
            return x
        limits = torch.finfo(self.program.dtype)
        spacing = limits.eps * x.abs().clamp(min=limits.smallest_normal)
        return x + spacing * (torch.rand(x.shape, generator=self.noise, dtype=x.dtype) - 0.5)

    def _generator(self, number):
        return torch.Generator().manual_seed(1000 * self.round + number + 1)

    def _draw(self, shape, spread, number):
        values = torch.randn(shape, generator=self._generator(number)) * spread
        return values.to(self.program.dtype).to(self.dtype)

    def _new_leaf(self, shape, spread, layout, number):
        base, view = _laid_out(self._draw(shape, spread, number), layout)
        # Some are frozen, as a backward kernel may be asked for only some of its results.
        return base.to(self.device).requires_grad_(self.program.training and number % 5 != 3), view

    def _use(self, name, base, view):
        if base.requires_grad:
            self.leaves[name] = base
        return view(base).contiguous() if self.device == "cpu" else view(base)

    def data(self, shape, spread, layout):
        number = next(self.numbers)
        return self._use(f"data {number} {shape}", *self._new_leaf(shape, spread, layout, number))

    def weight(self, shape, spread, layout):
        number = next(self.numbers)
        name = f"weight {number} {shape}"
        if name not in self.weights:
            self.weights[name] = self._new_leaf(shape, spread, layout, number)
        return self._use(name, *self.weights[name])

    def mask(self, shape):
        """Each row allows its first two places at least."""
        allowed = torch.rand(shape, generator=self._generator(next(self.numbers))) < 0.6
        allowed[..., :2] = True
        return allowed.to(self.device)

    def cut(self, wait=False):
        if self.device != "cpu":
            tarry.sync(wait=wait)

    def keep(self, x):
        self.results[f"kept value {len(self.results)}"] = x

    def write_weights(self):
        for base, view in self.weights.values():
            view(base.detach())[::2].neg_()
