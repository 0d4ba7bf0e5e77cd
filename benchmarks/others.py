"""Models of other kinds, in the form of those in `workloads`.

Nothing was tuned on them, except for the two recurrent ones.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.workloads import Step, Wrap, training_step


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


def lstm_tagger_infer(device: str, wrap: Wrap) -> Step:
    """Two bidirectional layers tag eight sentences of eighty words."""
    encoder = nn.LSTM(128, 256, num_layers=2, batch_first=True, bidirectional=True)
    encoder, tagger = encoder.to(device).eval(), nn.Linear(512, 20).to(device)
    words = torch.randn(8, 80, 128).to(device)
    tag = wrap(lambda x: tagger(encoder(x)[0]).log_softmax(-1))
    return torch.no_grad()(lambda: tag(words))


def packed_lengths_train(device: str, wrap: Wrap) -> Step:
    """A classifier of packed sequences, whose lengths are new in each step."""
    encoder, classifier = nn.LSTM(40, 128, num_layers=2, bidirectional=True), nn.Linear(128, 9)
    model = nn.ModuleList([encoder, classifier]).to(device)
    frames, labels = torch.randn(90, 16, 40).to(device), torch.randint(9, (16,)).to(device)
    generator = torch.Generator().manual_seed(0)

    def loss_of() -> Tensor:
        lengths = torch.randint(30, 91, (16,), generator=generator)
        sequences = nn.utils.rnn.pack_padded_sequence(frames, lengths, enforce_sorted=False)
        _, (last, _) = encoder(sequences)
        return F.cross_entropy(classifier(last.sum(0)), labels)

    # `torch.compile` would compile the loss again for each set of lengths.
    def wrap_optimizer(function: Step, is_optimizer: bool = False) -> Step:
        return wrap(function, is_optimizer=True) if is_optimizer else function

    return training_step(model, loss_of, torch.optim.Adam(model.parameters()), wrap_optimizer)


WORKLOADS = {
    make.__name__: make
    for make in (
        vit_infer,
        speech_infer,
        recommender_train,
        radiance_field_train,
        autoencoder_train,
        lstm_tagger_infer,
        packed_lengths_train,
    )
}
