"""The architectures of the wide set that no library at hand provides."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional


class ChannelNorm(nn.Module):
    """A layer norm over axis 1, written out as Apple's transformers for the Neural Engine write it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(1, width, 1, 1) / 10)
        self.bias = nn.Parameter(torch.randn(1, width, 1, 1) / 10)

    def forward(self, x: Any) -> Any:
        centred = x - x.mean(1, keepdim=True)
        return centred * ((centred * centred).mean(1, keepdim=True) + 1e-5).rsqrt() * self.weight + self.bias


class Bc1sLayer(nn.Module):
    """A transformer layer on [batch, channels, 1, sequence], with 1x1 convolutions and an einsum for each head."""

    HEAD = 64

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Conv2d(width, width, 1) for _ in range(4))
        self.mlp = nn.Sequential(nn.Conv2d(width, 4 * width, 1), nn.GELU(), nn.Conv2d(4 * width, width, 1))
        self.norms = nn.ModuleList(ChannelNorm(width) for _ in range(2))

    def forward(self, x: Any) -> Any:
        queries, values = self.query(x).split(self.HEAD, 1), self.value(x).split(self.HEAD, 1)
        keys = self.key(x).transpose(1, 3).split(self.HEAD, 3)
        scores = [torch.einsum("bchq,bkhc->bkhq", q, k) * self.HEAD**-0.5 for q, k in zip(queries, keys, strict=True)]
        heads = [torch.einsum("bkhq,bchk->bchq", s.softmax(1), v) for s, v in zip(scores, values, strict=True)]
        x = self.norms[0](x + self.out(torch.cat(heads, 1)))
        return self.norms[1](x + self.mlp(x))


class DiffusionBlock(nn.Module):
    """A residual block that takes the time step, then self-attention, cross-attention and a gated MLP."""

    def __init__(self, channels: int, width: int, context: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, width, 3, padding=1))
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(context, width))
        self.second = nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1))
        self.skip = nn.Conv2d(channels, width, 1) if channels != width else nn.Identity()
        self.enter = nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.attentions = nn.ModuleList(Attention(width, source) for source in (width, context))
        self.up, self.down = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, x: Any, time: Any, text: Any) -> Any:
        x = self.skip(x) + self.second(self.first(x) + self.time(time)[:, :, None, None])
        tokens = self.enter(x).flatten(2).transpose(1, 2)
        normed = self.norms[0](tokens)
        tokens = tokens + self.attentions[0](normed, normed)
        tokens = tokens + self.attentions[1](self.norms[1](tokens), text)
        hidden, gate = self.up(self.norms[2](tokens)).chunk(2, -1)
        tokens = tokens + self.down(hidden * functional.gelu(gate))
        return x + self.leave(tokens.transpose(1, 2).reshape(x.shape))


class Attention(nn.Module):
    HEADS = 4

    def __init__(self, width: int, source: int) -> None:
        super().__init__()
        self.query, self.out = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self.key, self.value = (nn.Linear(source, width, bias=False) for _ in range(2))

    def forward(self, x: Any, source: Any) -> Any:
        parts = (self.query(x), self.key(source), self.value(source))
        heads = [part.reshape(1, part.shape[1], self.HEADS, -1).transpose(1, 2) for part in parts]
        return self.out(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))


class DiffusionUnet(nn.Module):
    """The form of Stable Diffusion's denoiser, at about a twentieth of its size."""

    def __init__(self, widths: tuple[int, ...] = (128, 256, 512), context: int = 512) -> None:
        super().__init__()
        self.enter = nn.Conv2d(4, widths[0], 3, padding=1)
        self.down = nn.ModuleList(
            DiffusionBlock(a, b, context) for a, b in zip((widths[0], *widths), widths, strict=False)
        )
        self.halve = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for width in widths[:-1])
        self.double_size = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for width in widths[1:])
        self.up = nn.ModuleList(DiffusionBlock(a + b, a, context) for a, b in pairwise(widths))
        self.leave = nn.Sequential(nn.GroupNorm(32, widths[0]), nn.SiLU(), nn.Conv2d(widths[0], 4, 3, padding=1))

    def forward(self, latent: Any, time: Any, text: Any) -> Any:
        x, skips = self.enter(latent), []
        for block, halve in zip(self.down, self.halve, strict=False):
            skips.append(block(x, time, text))
            x = halve(skips[-1])
        x = self.down[-1](x, time, text)
        for block, conv in zip(self.up[::-1], self.double_size[::-1], strict=True):
            x = block(torch.cat([conv(functional.interpolate(x, scale_factor=2.0)), skips.pop()], 1), time, text)
        return self.leave(x)


class SegmentationUnet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128, 256)) -> None:
        super().__init__()

        def pair(a: int, b: int) -> Any:
            return nn.Sequential(
                *(part for c in (a, b) for part in (nn.Conv2d(c, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU()))
            )

        self.down = nn.ModuleList(pair(a, b) for a, b in zip((3, *widths), widths, strict=False))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(pair(2 * width, width) for width in widths[-2::-1])
        self.leave = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Any) -> Any:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([skips.pop(), grow(x)], 1))
        return self.leave(x)


class Residual(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


def style_transfer() -> Any:
    """Johnson's network: reflected borders, instance norms, and 9x9 kernels at both ends."""

    def conv(a: int, b: int, size: int, stride: int = 1) -> list[Any]:
        return [nn.ReflectionPad2d(size // 2), nn.Conv2d(a, b, size, stride), nn.InstanceNorm2d(b, affine=True)]

    layers = [*conv(3, 32, 9), nn.ReLU(), *conv(32, 64, 3, 2), nn.ReLU(), *conv(64, 128, 3, 2), nn.ReLU()]
    layers += [Residual(*conv(128, 128, 3), nn.ReLU(), *conv(128, 128, 3)) for _ in range(5)]
    for width in (64, 32):
        layers += [nn.Upsample(scale_factor=2.0), *conv(2 * width, width, 3), nn.ReLU()]
    return nn.Sequential(*layers, *conv(32, 3, 9)[:-1])


def super_resolution() -> Any:
    """The compact form of Real-ESRGAN."""
    layers = [part for c in (3, *[64] * 8) for part in (nn.Conv2d(c, 64, 3, padding=1), nn.PReLU(64))]
    return nn.Sequential(*layers, nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4))


class VolumeMean(nn.Module):
    """coremltools cannot convert an adaptive pool in three dimensions."""

    def forward(self, x: Any) -> Any:
        return x.mean((2, 3, 4), keepdim=True)


class Tagger(nn.Module):
    """A recurrent network with a linear layer on each time step."""

    def __init__(self, recurrent: Any) -> None:
        super().__init__()
        self.recurrent = recurrent
        self.head = nn.Linear(recurrent.hidden_size * (1 + recurrent.bidirectional), 32)

    def forward(self, x: Any) -> Any:
        return self.head(self.recurrent(x)[0])
