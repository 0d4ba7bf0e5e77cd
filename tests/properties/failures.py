"""Random programs with failing ops must leave the same tensors wherever they are cut.

Those are what eager leaves when the failing ops, and all that depends on them, are skipped. Odd
numbers are training loops with bad batches. Program number n depends on n alone.
"""

import contextlib
import random
import sys

import torch
import torch.nn.functional as F
from torch import nn

import tarry
from tests.properties.command import main

SIZE = 4
ROUNDS = 3  # of each program, with other cuts
ERRORS = (IndexError, RuntimeError)

# `a` and `b` are square tensors of whole numbers, and `i` is a vector of indices.
NEW = [
    "{a} + {b}",
    "({a} * {b}) % 7",
    "({a} @ {b}) % 5",
    "{a}.clone()",
    "{a}.double().float()",
    "{a}.cumsum(0) % 9",
    "{a}.topk(4, 1).values",
    "{a} - {b}.amax(0)",
    "F.pad({a}, (1, 0))[:, :-1].contiguous()",
    "torch.cat([{a}[:1], {b}[1:]])",
    "{a}.masked_fill({b} > 1, 3)",
    "torch.block_diag({a}[:2, :2], {b}[2:, 2:])",
    "torch.diag_embed({a}[0])",
    "torch.select_scatter({a}, {b}[0], 0, 1)",
]
NEW_AT_INDICES = [
    "{a}[{i}]",
    "F.embedding({i}, {a})",
    "{a}.gather(1, {i}.expand(4, 4))",
    "{a}.index_add(0, {i}, {b})",
    "{a}.index_put(({i},), {b}, accumulate=True)",
    "{a} + 12 // ({i} - 9)",
    "{a} + torch.linalg.cholesky_ex(torch.diag(1.0 - 2 * ({i} > 3)), check_errors=True).L",
]
CHANGE = [
    "{t}.add_({a})",
    "{t}.mul_(-1)",
    "{t}.addcmul_({a} % 4, {b} % 4)",
    "{t}[1] = {a}[2]",
    "{t}[:, 2] = {a}[0]",
    "{t}[2:].sub_({a}[:2])",
    "{t}.masked_fill_({a} > 2, 1)",
    "{t}.addmm_({a} % 3, {b} % 3)",
]
CHANGE_AT_INDICES = [
    "{t}.index_add_(0, {i}, {a})",
    "{t}.index_fill_(1, {i}, 2)",
    "{t}.add_({a}[{i}])",
    "{t}[3] = {a}[{i}].sum(0)",
]
REPLACE = ["{t}.copy_({a})", "{t}.zero_()", "torch.add({a}, {b}, out={t})"]
REPLACE_AT_INDICES = ["{t}.copy_({a}[{i}])", "torch.index_select({a}, 0, {i}, out={t})"]


def draw_statements(rng):
    """Each is its text, the name that it writes, those that it depends on, and whether it fails."""
    names, statements = ["x0", "x1", "x2"], []
    for number in range(3, rng.randint(8, 30)):
        indexed = rng.random() < 0.35
        forms = rng.choice(
            [NEW_AT_INDICES, NEW_AT_INDICES, CHANGE_AT_INDICES, REPLACE_AT_INDICES]
            if indexed
            else [NEW, NEW, CHANGE, CHANGE, REPLACE]
        )
        form = rng.choice(forms)
        target = rng.choice(names) if "{t}" in form else f"x{number}"
        a, b = rng.choices([name for name in names if name != target], k=2)
        fails = indexed and rng.random() < 0.4
        text = form.format(t=target, a=a, b=b, i="bad" if fails else "good")
        sources = {name for name, key in ((a, "{a}"), (b, "{b}")) if key in form}
        if forms in (CHANGE, CHANGE_AT_INDICES):
            sources.add(target)
        statements.append((text if "{t}" in form else f"{target} = {text}", target, sources, fails))
        if target not in names:
            names.append(target)
        if len(names) > 3 and rng.random() < 0.3:
            dropped = names.pop(rng.randrange(len(names)))
            statements.append((f"del {dropped}", dropped, set(), False))
    return statements


def new_scope(device, seed):
    values = torch.randint(-3, 4, (3, SIZE, SIZE), generator=torch.Generator().manual_seed(seed))
    scope = {f"x{i}": value.float().to(device) for i, value in enumerate(values)}
    indices = {"good": [2, 0, 3, 2], "bad": [1, 9, 0, 2]}
    scope.update({name: torch.tensor(index).to(device) for name, index in indices.items()})
    return {"torch": torch, "F": F, **scope}


def tensors_of(scope):
    return {name: value for name, value in scope.items() if name.startswith("x")}


def run_skipping(statements, seed):
    """On the CPU. A tensor that no op could make is None."""
    scope = new_scope("cpu", seed)
    for text, target, sources, fails in statements:
        if fails or any(scope[name] is None for name in sources):
            scope.setdefault(target, None)
            continue
        if target in scope and scope[target] is None and not text.startswith("del"):
            scope[target] = torch.empty(SIZE, SIZE)
        exec(text, scope)
    return tensors_of(scope)


def cut():
    with contextlib.suppress(*ERRORS):
        tarry.sync()


def hear_all_errors():
    """Each launch raises at most once."""
    for _ in range(1000):
        with contextlib.suppress(*ERRORS):
            return tarry.sync(wait=True)
    raise AssertionError("an error is raised again and again")


def value_or_none(tensor):
    try:
        return tensor.cpu()
    except ERRORS:
        return None


@contextlib.contextmanager
def random_cuts(rng):
    """Gives a function that may cut, and has the limit on ops cut even within an op."""
    usual, chance = tarry.config.max_pending_ops, rng.choice([0, 0, 0.15, 0.5])
    tarry.config.max_pending_ops = rng.choice([usual, usual, 2, 3, 5, 7, 11])
    try:
        yield lambda: cut() if rng.random() < chance else None
    finally:
        tarry.config.max_pending_ops = usual
        hear_all_errors()


def check_statements(seed, device):
    rng = random.Random(seed)
    statements = draw_statements(rng)
    want, script = run_skipping(statements, seed), "\n".join(text for text, *_ in statements)
    # A call that has never succeeded runs at once, and would raise before its result has a name.
    torch.linalg.cholesky_ex(torch.eye(SIZE).to(device), check_errors=True)
    for _ in range(ROUNDS):
        scope = new_scope(device, seed)
        with random_cuts(rng) as maybe_cut:
            for text, *_ in statements:
                exec(text, scope)
                maybe_cut()
        got = {name: value_or_none(tensor) for name, tensor in tensors_of(scope).items()}
        torch.testing.assert_close(got, want, rtol=0, atol=0, msg=lambda text: f"{text}\n{script}")


OPTIMIZERS = [
    (torch.optim.SGD, {}),
    (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.5, "weight_decay": 0.1}),
    (torch.optim.SGD, {"momentum": 0.8, "nesterov": True, "foreach": False}),
    (torch.optim.SGD, {"momentum": 0.9, "fused": True}),
    (torch.optim.AdamW, {"fused": True, "weight_decay": 0.2, "eps": 1e-3}),
    (torch.optim.RMSprop, {"momentum": 0.5, "eps": 1e-2}),
]


def train(device, seed, maybe_cut):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    layers = nn.Embedding(6, 4), nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)
    model = nn.Sequential(*layers).to(device).double()
    kind, options = rng.choice(OPTIMIZERS)
    optimizer = kind(model.parameters(), lr=0.05, **options)
    batches, to_none, clips = rng.choice([1, 1, 3]), rng.random() < 0.6, rng.random() < 0.3
    total = torch.zeros((), dtype=torch.float64, device=device)
    for _ in range(4):
        optimizer.zero_grad(set_to_none=to_none)
        learnt = False
        for _ in range(batches):
            tokens, labels = torch.randint(6, (5,)), torch.randint(3, (4,))
            if rng.random() < 0.35:
                rng.choice([tokens, labels])[1] = 9
            with contextlib.suppress(IndexError):
                loss = F.cross_entropy(model(tokens.to(device))[:-1], labels.to(device))
                maybe_cut()
                loss.backward()
                total += loss.detach()
                learnt = True
            maybe_cut()
        if learnt:
            if clips:
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
        maybe_cut()
    return [total, *(parameter.detach() for parameter in model.parameters())]


def check_training(seed, device):
    want = train("cpu", seed, lambda: None)
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        with random_cuts(rng) as maybe_cut:
            got = train(device, seed, maybe_cut)
        torch.testing.assert_close([tensor.cpu() for tensor in got], want)


def check(seed, device):
    (check_training if seed % 2 else check_statements)(seed, device)


def check_seed(seed, device):
    try:
        return check(seed, device)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def explain(seed, message, device):
    return f"Program {seed} fails on {device}: {message}"


if __name__ == "__main__":
    sys.exit(main(__doc__, check_seed, explain, 200, timeout=300))
