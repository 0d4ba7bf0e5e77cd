"""Models of other kinds, in the form of those in `workloads`."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.workloads import Step, Wrap, training_step
from benchmarks.zoo import vision_infer


def mlp(*widths: int) -> nn.Sequential:
    layers = (
        layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())
    )
    return nn.Sequential(*layers)[:-1]


def vit_infer(device: str, wrap: Wrap) -> Step:
    """A tiny vision transformer on four images."""
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(
        hidden_size=192, num_hidden_layers=6, num_attention_heads=3, intermediate_size=768
    )
    model = ViTForImageClassification(config).to(device).eval()
    images = torch.randn(4, 3, 224, 224).to(device)
    logits = wrap(lambda x: model(x).logits)
    return torch.no_grad()(lambda: logits(images))


def speech_infer(device: str, wrap: Wrap) -> Step:
    """The encoder of a two-layer Whisper, on thirty seconds of sound."""
    from transformers import WhisperConfig, WhisperModel

    config = WhisperConfig(encoder_layers=2, decoder_layers=0)
    encoder = WhisperModel(config).encoder.to(device).eval()
    spectrogram = torch.randn(1, 80, 3000).to(device)
    encode = wrap(lambda x: encoder(x).last_hidden_state.mean(1))
    return torch.no_grad()(lambda: encode(spectrogram))


def recommender_train(device: str, wrap: Wrap) -> Step:
    """Bags of embeddings, their pairwise products, and two small networks."""
    tables = nn.ModuleList(nn.EmbeddingBag(10_000, 32) for _ in range(8))
    model = nn.ModuleList([tables, mlp(13, 256, 32), mlp(32 + 81, 256, 128, 1)]).to(device)
    dense, ids = torch.randn(512, 13).to(device), torch.randint(10_000, (8, 512, 5)).to(device)
    clicks = torch.randint(2, (512, 1)).float().to(device)

    def loss_of() -> Tensor:
        own = model[1](dense)
        features = torch.stack(
            [own, *(table(bag) for table, bag in zip(tables, ids, strict=True))], 1
        )
        logits = model[2](torch.cat([own, (features @ features.mT).flatten(1)], 1))
        return F.binary_cross_entropy_with_logits(logits, clicks)

    return training_step(model, loss_of, torch.optim.Adagrad(model.parameters(), 0.01), wrap)


def radiance_field_train(device: str, wrap: Wrap) -> Step:
    """A network that is sampled along rays, which are then blended from front to back."""
    model = mlp(48, 128, 128, 128, 4).to(device)
    points, pixels = torch.rand(256, 64, 3).to(device), torch.rand(256, 3).to(device)
    frequencies = (2.0 ** torch.arange(8)).to(device)

    def loss_of() -> Tensor:
        angles = (points[..., None] * frequencies).flatten(2)
        output = model(torch.cat([angles.sin(), angles.cos()], 2))
        thickness = F.softplus(output[..., :1]) / 16
        weights = (thickness - thickness.cumsum(1)).exp() * (1 - (-thickness).exp())
        return F.mse_loss((weights * output[..., 1:].sigmoid()).sum(1), pixels)

    return training_step(model, loss_of, torch.optim.Adam(model.parameters(), 5e-4), wrap)


def autoencoder_train(device: str, wrap: Wrap) -> Step:
    """Strided convolutions down, and transposed ones up."""
    widths = list(itertools.pairwise((3, 32, 64, 128)))
    model = nn.Sequential()
    for narrow, wide in widths:
        model.extend([nn.Conv2d(narrow, wide, 4, 2, 1), nn.GroupNorm(8, wide), nn.SiLU()])
    for narrow, wide in reversed(widths):
        model.extend([nn.LeakyReLU(0.2), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)])
    model, images = model.to(device), torch.rand(16, 3, 64, 64).to(device)
    optimizer = torch.optim.RMSprop(model.parameters(), 1e-4)
    return training_step(model, lambda: F.l1_loss(model(images).sigmoid(), images), optimizer, wrap)


def n_body(device: str, wrap: Wrap) -> Step:
    """The forces between all pairs of 2,000 bodies."""
    places, masses = torch.randn(2000, 3).to(device), torch.rand(2000).to(device)

    def accelerations() -> Tensor:
        offsets = places[None] - places[:, None]
        pulls = masses * (offsets.square().sum(-1) + 0.01) ** -1.5
        return (offsets * pulls[..., None]).sum(1)

    return wrap(accelerations)


def k_means(device: str, wrap: Wrap) -> Step:
    """Two rounds for 100,000 points of eight dimensions and 32 centres."""
    points = torch.randn(100_000, 8).to(device)

    def centres() -> Tensor:
        means = points[:32]
        for _ in range(2):
            nearest = (points[:, None] - means).square().sum(-1).argmin(1)
            sums = torch.zeros_like(means).index_add_(0, nearest, points)
            sizes = points.new_zeros(32).index_add_(0, nearest, torch.ones_like(points[:, 0]))
            means = sums / sizes[:, None].clamp(min=1)
        return means

    return wrap(centres)


def ray_spheres(device: str, wrap: Wrap) -> Step:
    """How far each of 100,000 rays goes before it hits one of 32 spheres."""
    origins, directions = torch.randn(100_000, 3), F.normalize(torch.randn(100_000, 3))
    origins, directions = origins.to(device), directions.to(device)
    centres, radii = (5 * torch.randn(32, 3)).to(device), torch.rand(32).to(device)

    def distances() -> Tensor:
        offsets = origins[:, None] - centres
        along = (offsets * directions[:, None]).sum(-1)
        squared = along.square() - offsets.square().sum(-1) + radii.square()
        hits = -along - squared.clamp(min=0).sqrt()
        return torch.where((squared > 0) & (hits > 0), hits, 100).amin(1)

    return wrap(distances)


WORKLOADS = {
    make.__name__: make
    for make in (
        vit_infer,
        speech_infer,
        recommender_train,
        radiance_field_train,
        autoencoder_train,
        n_body,
        k_means,
        ray_spheres,
    )
} | {
    "mobilenet_v2_infer": vision_infer("mobilenet_v2", 1, 3, 224, 224),
    "mobilenet_v3_infer": vision_infer("mobilenet_v3_large", 4, 3, 224, 224),
}
