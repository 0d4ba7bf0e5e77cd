"""The ten workloads that speed goals are stated on.

Each is ordinary PyTorch with random weights, so nothing is downloaded. A workload is
`make(device, wrap) -> step`. `step()` does one unit of a user's work and returns a tensor
that depends on it. `wrap` is applied where a user would apply `torch.compile`; eager and
Tarry pass the identity. Weights and data are drawn on the CPU from a fixed seed, so
every device starts from the same values. A name ends in `_train` if it has an optimizer.
`scale` multiplies the batch, for larger machines.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Step = Callable[[], Tensor]
Wrap = Callable[..., Callable]


def training_step(
    model: nn.Module,
    loss_of: Callable[[], Tensor],
    optimizer: torch.optim.Optimizer,
    wrap: Wrap,
    clip: float | None = None,
) -> Step:
    def update() -> None:
        if clip is not None:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()

    loss_of, update = wrap(loss_of), wrap(update, is_optimizer=True)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        update()
        return loss.detach()

    return step


def mlp_train(device: str, wrap: Wrap, scale: int = 1) -> Step:
    model = nn.Sequential(
        nn.Linear(784, 256),
        nn.GELU(),
        nn.LayerNorm(256),
        nn.Linear(256, 256),
        nn.GELU(),
        nn.Linear(256, 10),
    ).to(device)
    x, y = torch.randn(64 * scale, 784).to(device), torch.randint(10, (64 * scale,)).to(device)
    return training_step(
        model,
        lambda: F.cross_entropy(model(x), y),
        torch.optim.Adam(model.parameters(), 1e-3),
        wrap,
    )


def lstm_cell_train(device: str, wrap: Wrap, scale: int = 1) -> Step:
    """A recurrent cell written by hand, unrolled over 32 time steps."""
    width, batch = 128, 16 * scale
    model = nn.ModuleDict(
        {"gates": nn.Linear(2 * width, 4 * width), "head": nn.Linear(width, 10)}
    ).to(device)
    xs, y = torch.randn(32, batch, width).to(device), torch.randint(10, (batch,)).to(device)

    def loss_of() -> Tensor:
        h = c = xs.new_zeros(batch, width)
        for x in xs:
            i, f, g, o = model["gates"](torch.cat([x, h], 1)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return F.cross_entropy(model["head"](h), y)

    return training_step(model, loss_of, torch.optim.Adam(model.parameters(), 1e-3), wrap, 1.0)


def resnet18_train(device: str, wrap: Wrap, scale: int = 1) -> Step:
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=100
    )
    model = ResNetForImageClassification(config).to(device)
    x, y = (
        torch.randn(16 * scale, 3, 96, 96).to(device),
        torch.randint(100, (16 * scale,)).to(device),
    )
    return training_step(
        model,
        lambda: F.cross_entropy(model(x).logits, y),
        torch.optim.SGD(model.parameters(), 0.01, momentum=0.9),
        wrap,
    )


def bert_mini() -> nn.Module:
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        hidden_size=256, num_hidden_layers=4, num_attention_heads=4, intermediate_size=1024
    )
    return BertForSequenceClassification(config)


def bert_train(device: str, wrap: Wrap, scale: int = 1) -> Step:
    """BERT-mini fine-tuning, with dropout on."""
    model = bert_mini().to(device)
    ids = torch.randint(30000, (16 * scale, 128)).to(device)
    y = torch.randint(2, (16 * scale,)).to(device)
    return training_step(
        model,
        lambda: F.cross_entropy(model(ids).logits, y),
        torch.optim.AdamW(model.parameters(), 5e-5),
        wrap,
        1.0,
    )


def small_llama(layers: int, width: int, heads: int, mlp: int, vocab: int) -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    return LlamaForCausalLM(
        LlamaConfig(
            hidden_size=width,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=heads // 3,
            intermediate_size=mlp,
            vocab_size=vocab,
            tie_word_embeddings=True,
        )
    )


def llama_train(device: str, wrap: Wrap, scale: int = 1) -> Step:
    model = small_llama(4, 384, 6, 1024, 8192).to(device)
    ids = torch.randint(8192, (4 * scale, 256)).to(device)
    return training_step(
        model,
        lambda: model(ids, labels=ids, use_cache=False).loss,
        torch.optim.AdamW(model.parameters(), 3e-4),
        wrap,
        1.0,
    )


def llama_generate(device: str, wrap: Wrap, scale: int = 1) -> Step:
    """Greedy `generate` with the default growing cache: every token has a new shape."""
    model = small_llama(8, 384, 6, 1024, 8192).to(device).eval()
    model.forward = wrap(model.forward)
    prompt = torch.randint(3, 8192, (scale, 16)).to(device)
    return lambda: model.generate(
        prompt,
        max_new_tokens=32,
        min_new_tokens=32,
        do_sample=False,
        pad_token_id=0,
        return_dict_in_generate=True,
        output_logits=True,
    ).logits[-1]


def encoder_serve(device: str, wrap: Wrap, scale: int = 1) -> Step:
    """A MiniLM-sized sentence encoder answering eight requests of different lengths."""
    from transformers import BertConfig, BertModel

    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    model = BertModel(config).to(device).eval()
    requests = [torch.randint(30000, (scale, n)) for n in (9, 14, 21, 27, 38, 45, 60, 77)]
    embed = wrap(lambda ids: F.normalize(model(ids).last_hidden_state.mean(1)))

    @torch.no_grad()
    def step() -> Tensor:
        return torch.cat([embed(ids.to(device)).cpu() for ids in requests])

    return step


def resnet50_infer(device: str, wrap: Wrap, scale: int = 1) -> Step:
    from transformers import ResNetConfig, ResNetForImageClassification

    model = ResNetForImageClassification(ResNetConfig(num_labels=1000)).to(device).eval()
    x = torch.randn(4 * scale, 3, 224, 224).to(device)
    logits = wrap(lambda images: model(images).logits)  # an exporter would fold a captured input
    return torch.no_grad()(lambda: logits(x))


def option_pricing(device: str, wrap: Wrap, scale: int = 1) -> Step:
    """Black-Scholes prices and their gradients for a million options."""
    spot, strike, years, vol = (
        (torch.rand(scale << 20) * span + low).to(device).requires_grad_()
        for span, low in ((50, 50), (50, 50), (2, 0.1), (0.4, 0.1))
    )

    def total_price() -> Tensor:
        spread = vol * years.sqrt()
        d1 = ((spot / strike).log() + (0.02 + vol * vol / 2) * years) / spread
        n1, n2 = ((1 + torch.erf(d / math.sqrt(2))) / 2 for d in (d1, d1 - spread))
        return (spot * n1 - strike * (-0.02 * years).exp() * n2).sum()

    total_price = wrap(total_price)
    return lambda: sum(
        g.abs().mean() for g in torch.autograd.grad(total_price(), (spot, strike, years, vol))
    )


def heat_stencil(device: str, wrap: Wrap, scale: int = 1) -> Step:
    """Ten Jacobi sweeps over a grid, written with slices and assignment in place."""
    grid = torch.rand(1024 * scale, 1024).to(device)

    @wrap
    def sweep() -> None:
        grid[1:-1, 1:-1] += 0.2 * (
            grid[2:, 1:-1]
            + grid[:-2, 1:-1]
            + grid[1:-1, 2:]
            + grid[1:-1, :-2]
            - 4 * grid[1:-1, 1:-1]
        )

    def step() -> Tensor:
        for _ in range(10):
            sweep()
        return grid.var()

    return step


WORKLOADS = {
    make.__name__: make
    for make in (
        mlp_train,
        lstm_cell_train,
        resnet18_train,
        bert_train,
        llama_train,
        llama_generate,
        encoder_serve,
        resnet50_infer,
        option_pricing,
        heat_stencil,
    )
}
