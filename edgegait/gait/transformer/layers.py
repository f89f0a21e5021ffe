"""The transformer's parts. Each takes and gives [batch, tokens, width]."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgegait.ops.attention import CircularCorrelation

DROPOUT = 0.1
SCALES = (1, 3, 5)


class Mixer(nn.Module):
    """Mixes the values of different tokens, as the queries and keys direct, in independent heads."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.depth = heads, width // heads

    def forward(self, *queries_keys_values: Tensor) -> Tensor:
        split = (x.reshape(x.shape[0], -1, self.heads, self.depth).transpose(1, 2) for x in queries_keys_values)
        return self.mix(*split).transpose(1, 2).flatten(2)

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """On [batch, heads, tokens, depth]."""
        raise NotImplementedError


class FullAttention(Mixer):
    def mix(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return (queries @ keys.transpose(2, 3) / math.sqrt(self.depth)).softmax(3) @ values


class AutoCorrelation(Mixer):
    """The paper's equation 2: the values, rolled by the delays at which queries and keys agree best, and averaged."""

    def __init__(self, width: int, heads: int, tokens: int) -> None:
        super().__init__(width, heads)
        # The softmax of a single delay is constant, and would leave the queries and keys untrained.
        self.tokens, self.delays = tokens, max(2, int(math.log(tokens)))
        self.diagonals = torch.from_numpy(CircularCorrelation.diagonals(tokens)).flatten()
        self.rolls = (torch.arange(tokens) + torch.arange(tokens)[:, None]) % tokens

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        heads, tokens, depth = self.heads, self.tokens, self.depth
        # Unlike an FFT, summing the diagonals of one product exports to operators that every runtime has.
        terms = (queries @ keys.transpose(2, 3)).flatten(2).index_select(2, self.diagonals)
        strengths, delays = terms.reshape(-1, heads, tokens, tokens).sum(3).topk(self.delays)
        weights = (strengths / (tokens * depth)).softmax(2)
        sources = self.rolls[delays].reshape(-1, heads, self.delays * tokens, 1)
        rolled = values.gather(2, sources.expand(-1, -1, -1, depth)).reshape(-1, heads, self.delays, tokens * depth)
        return (weights.unsqueeze(2) @ rolled).reshape(-1, heads, tokens, depth)


class GaussianRangeEncoding(nn.Module):
    """Equation 1. Each position belongs in part to several learned ranges, and gets that mix of their vectors."""

    def __init__(self, tokens: int, width: int, ranges: int = 20) -> None:
        super().__init__()
        self.tokens, self.width = tokens, width
        self.centres = nn.Parameter(torch.linspace(0, 1, ranges))
        self.log_spreads = nn.Parameter(torch.full((ranges,), math.log(2 / ranges)))
        self.vectors = nn.Parameter(0.1 * torch.randn(ranges * width))  # Flat, since it is no layer's matrix.

    def forward(self, x: Tensor) -> Tensor:
        deviations = (torch.linspace(0, 1, self.tokens)[:, None] - self.centres) / self.log_spreads.exp()
        shares = (-0.5 * deviations.square() - self.log_spreads).softmax(1)  # The densities, L1-normalised.
        return x + shares @ self.vectors.reshape(-1, self.width)


class SineEncoding(nn.Module):
    """The fixed positional encoding of Vaswani et al."""

    table: Tensor

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        angles = torch.arange(tokens)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
        self.register_buffer("table", torch.stack([angles.sin(), angles.cos()], -1).flatten(1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table


class MultiScaleCnn(nn.Module):
    """The paper's BGV CNN: the mean of three convolutions along the tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(nn.Conv1d(width, width, size, padding=size // 2) for size in SCALES)

    def forward(self, x: Tensor) -> Tensor:
        x = x.transpose(1, 2)
        first, *others = (convolve(x).relu() for convolve in self.scales)
        return functional.dropout(sum(others, first).transpose(1, 2) / len(SCALES), DROPOUT, self.training)


class EncoderLayer(nn.Module):
    """A multi-head mixer and a second sub-layer, each followed by a residual connection and a layer norm."""

    def __init__(self, width: int, mixer: Mixer, second: nn.Module) -> None:
        super().__init__()
        self.mixer, self.second = mixer, second
        self.query, self.key, self.value, self.join = (nn.Linear(width, width) for _ in range(4))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.first_norm(x + self.join(self.mixer(self.query(x), self.key(x), self.value(x))))
        return self.second_norm(x + self.second(x))


class _Direction(nn.Module):
    """One direction of a block-recurrent layer: a side attends to itself and to the other side."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attend = FullAttention(width, heads)
        self.own_query, self.cross_query, self.key, self.value = (nn.Linear(width, width) for _ in range(4))
        self.join, self.cnn = nn.Linear(2 * width, width), MultiScaleCnn(width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def read(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The normalised side, and the keys and values that both directions use."""
        x = self.first_norm(x)
        return x, self.key(x), self.value(x)

    def attention(self, own: tuple[Tensor, Tensor, Tensor], other: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        within = self.attend(self.own_query(own[0]), *own[1:])
        across = self.attend(self.cross_query(own[0]), *other[1:])
        return self.join(torch.cat([within, across], 2))

    def convolution(self, x: Tensor) -> Tensor:
        return self.cnn(self.second_norm(x))


class BlockRecurrentLayer(nn.Module):
    """Hutchins et al. (2022): blocks of tokens pass in turn, and read and write a state that starts at zero."""

    def __init__(self, tokens: int, width: int, heads: int, block: int) -> None:
        super().__init__()
        self.block = block
        self.positions, self.state_positions = SineEncoding(tokens, width), SineEncoding(block, width)
        self.vertical, self.horizontal = _Direction(width, heads), _Direction(width, heads)
        self.attention_gate, self.cnn_gate = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        blocks, outputs = self.positions(x).split(self.block, 1), []
        state = torch.zeros_like(blocks[0])
        for block in blocks:
            tokens, states = self.vertical.read(block), self.horizontal.read(self.state_positions(state))
            mixed = block + self.vertical.attention(tokens, states)
            outputs.append(mixed + self.vertical.convolution(mixed))
            if block is not blocks[-1]:
                state = _forget(self.attention_gate, state, self.horizontal.attention(states, tokens))
                state = _forget(self.cnn_gate, state, self.horizontal.convolution(state))
        return torch.cat(outputs, 1)


def _forget(gate: Tensor, state: Tensor, update: Tensor) -> Tensor:
    kept = gate.sigmoid()
    return state * kept + update * (1 - kept)


class ConvolutionalHead(nn.Module):
    """Convolutions of several sizes, each reduced to its peak along the tokens: to [batch, features]."""

    def __init__(self, width: int, filters: int, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.features = filters * len(sizes)
        self.sizes = nn.ModuleList(nn.Conv1d(width, filters, size) for size in sizes)

    def forward(self, x: Tensor) -> Tensor:
        x = x.transpose(1, 2)
        return torch.cat([convolve(x).relu().max(2).values for convolve in self.sizes], 1)
