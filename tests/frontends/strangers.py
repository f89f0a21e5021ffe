"""Small PyTorch models, written in the many ways that people write them. Each has random weights."""

import math

import torch
from torch import nn
from torch.nn import functional as F

MODELS = {}


class Net(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def build(name):
    """The module, in evaluation mode, and the shape of one sample."""
    torch.manual_seed(0)
    shape, make = MODELS[name]
    module = make()
    for part in module.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
            part.running_mean.normal_()
            part.running_var.uniform_(0.5, 2)
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm | nn.PReLU | nn.GroupNorm):
            for parameter in part.parameters():
                nn.init.normal_(parameter)
    return module.eval(), shape


def model(*shape):
    return lambda make: MODELS.setdefault(make.__name__, (shape, make))[1]


@model(20, 6)
def cnn_lstm():
    def forward(m, x):
        x = (x - m.mean) / m.deviation
        return m.fc(torch.cat([m.lstm(x)[0][:, -1], m.cnn(x.transpose(1, 2)).squeeze(-1)], 1))

    cnn = nn.Sequential(
        nn.Conv1d(6, 8, 5, 2, 2), nn.BatchNorm1d(8), nn.ReLU(), nn.MaxPool1d(2), nn.AdaptiveAvgPool1d(1)
    )
    statistics = {"mean": torch.randn(6), "deviation": torch.rand(6) + 1}
    return Net(forward, cnn=cnn, lstm=nn.LSTM(6, 7, 2, batch_first=True), fc=nn.Linear(15, 4), **statistics)


@model(8, 8)
def square_flatten():
    """Every axis has the same size, so no size gives the layout away."""
    return nn.Sequential(nn.Conv1d(8, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(64, 3))


@model(1, 12, 10)
def lenet():
    def forward(m, x):
        x = F.relu(F.max_pool2d(m.a(x), 2))
        x = F.avg_pool2d(torch.tanh(m.b(x)), 2, 1, 1)
        return F.log_softmax(m.fc(m.norm(x.view(x.size(0), -1))), 1)

    parts = {"a": nn.Conv2d(1, 4, 3), "b": nn.Conv2d(4, 6, (2, 3)), "fc": nn.Linear(90, 5)}
    return Net(forward, norm=nn.BatchNorm1d(90), **parts)


@model(3, 16)
def scaled_channels_first():
    cnn = nn.Sequential(
        nn.Conv1d(3, 4, 3), nn.ReLU(), nn.BatchNorm1d(4), nn.MaxPool1d(2), nn.Conv1d(4, 4, 3, padding=1)
    )
    statistics = {"mean": torch.randn(3, 1), "deviation": torch.rand(3, 1) + 1}
    return Net(lambda m, x: m.cnn((x - m.mean) / m.deviation).amax(2), cnn=cnn, **statistics)


@model(3, 16)
def norm_after_relu():
    return nn.Sequential(
        *(nn.Conv1d(3, 4, 3), nn.ReLU(), nn.BatchNorm1d(4), nn.AvgPool1d(2), nn.Conv1d(4, 6, 2, groups=2)),
        *(nn.ReLU(), nn.BatchNorm1d(6), nn.Flatten(), nn.Linear(36, 2)),
    )


@model(4, 16)
def temporal_block():
    def forward(m, x):
        y = F.relu(m.a(x)[:, :, :-4].contiguous())
        return m.fc(F.relu(m.b(F.pad(y, (8, 0))) + x)[:, :, -1])

    return Net(
        forward, a=nn.Conv1d(4, 5, 3, padding=4, dilation=2), b=nn.Conv1d(5, 4, 3, dilation=4), fc=nn.Linear(4, 2)
    )


@model(3, 9, 9)
def mobile_block():
    def forward(m, x):
        x = m.stem(x)
        y = m.depthwise(x)
        gate = F.hardsigmoid(m.up(F.relu6(m.down(F.adaptive_avg_pool2d(y, 1)))))
        return m.fc(F.silu(x + y * gate).mean([2, 3]))

    stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.Hardswish())
    parts = {"depthwise": nn.Conv2d(8, 8, 3, padding="same", groups=8), "fc": nn.Linear(8, 3)}
    return Net(forward, stem=stem, down=nn.Conv2d(8, 2, 1), up=nn.Conv2d(2, 8, 1), **parts)


@model(3, 10)
def squeeze_excite():
    def forward(m, x):
        y = m.conv(x)
        batch, channels, _ = y.size()
        y = y * torch.sigmoid(m.fc(y.mean(-1))).view(batch, channels, 1).expand_as(y)
        planes = torch.cat([y.mean(1, keepdim=True), y.max(1, keepdim=True)[0]], 1)
        return (y * m.where(planes).sigmoid()).sum(2)

    return Net(forward, conv=nn.Conv1d(3, 8, 3), fc=nn.Linear(8, 8), where=nn.Conv1d(2, 1, 3, padding=1))


@model(6, 14)
def branches():
    def forward(m, x):
        accelerometer, gyroscope = x.chunk(2, 1)
        joined = torch.cat([m.a(accelerometer), m.b(gyroscope)], 1)
        return m.fc(torch.cat([joined.flatten(1), m.c(x[:, 1:5, ::2]).relu().flatten(1)], 1))

    parts = {"a": nn.Conv1d(3, 2, 3, padding=1), "b": nn.Conv1d(3, 4, 5, padding=2), "c": nn.Conv1d(4, 3, 2)}
    return Net(forward, fc=nn.Linear(102, 3), **parts)


@model(3, 11)
def awkward_padding():
    return nn.Sequential(
        *(nn.Conv1d(3, 4, 5, padding=2, padding_mode="reflect"), nn.PReLU(4), nn.MaxPool1d(3, 2, 1, ceil_mode=True)),
        *(nn.Conv1d(4, 4, 4, padding="same"), nn.LeakyReLU(0.1), nn.ReplicationPad1d((1, 2))),
        *(nn.AvgPool1d(3, 2, 1, ceil_mode=True), nn.Conv1d(4, 2, 3, padding=1, padding_mode="circular"), nn.ELU()),
        *(nn.AvgPool1d(2, 2, 1, count_include_pad=False), nn.Flatten(), nn.Linear(6, 2)),
    )


@model(3, 13)
def uneven_adaptive_pool():
    return nn.Sequential(nn.Conv1d(3, 4, 3), nn.AdaptiveAvgPool1d(4), nn.Flatten(), nn.Linear(16, 2))


@model(9, 3)
def final_state():
    def forward(m, x):
        zeros = torch.zeros(2, x.size(0), 5)
        _, (states, _) = m.lstm(x, (zeros, zeros))
        return m.fc(states[-1])

    return Net(forward, lstm=nn.LSTM(3, 5, 2, batch_first=True), fc=nn.Linear(5, 2))


@model(9, 3)
def both_final_states():
    def forward(m, x):
        states = m.gru(x.permute(1, 0, 2))[1]
        return m.fc(torch.cat([states[-2], states[-1]], 1))

    return Net(forward, gru=nn.GRU(3, 4, 2, bidirectional=True), fc=nn.Linear(8, 2))


@model(9, 3)
def viewed_states():
    def forward(m, x):
        states = m.gru(x)[1].view(2, 2, x.size(0), 4)[-1]
        return m.fc(states.transpose(0, 1).reshape(x.size(0), -1))

    return Net(forward, gru=nn.GRU(3, 4, 2, bidirectional=True, batch_first=True), fc=nn.Linear(8, 2))


@model(9, 3)
def bidirectional_last_step():
    lstm = nn.LSTM(3, 4, bidirectional=True, batch_first=True, bias=False)
    return Net(lambda m, x: m.fc(m.lstm(x)[0].relu())[:, -1, :], lstm=lstm, fc=nn.Linear(8, 2))


@model(9, 3)
def time_major():
    return Net(lambda m, x: m.fc(m.lstm(x)[0][-1]), lstm=nn.LSTM(3, 4), fc=nn.Linear(4, 2))


@model(9, 3)
def attention_pooling():
    def forward(m, x):
        steps = m.gru(x)[0]
        return m.fc((F.softmax(m.score(steps), dim=1) * steps).sum(1)).squeeze(-1)

    return Net(forward, gru=nn.GRU(3, 4, batch_first=True), score=nn.Linear(4, 1), fc=nn.Linear(4, 1))


@model(1, 12, 3)
def deep_conv_lstm():
    def forward(m, x):
        x = m.conv(x).relu().permute(2, 0, 1, 3)
        steps = m.lstm(x.reshape(x.size(0), x.size(1), -1))[0]
        return m.fc(steps.reshape(-1, 5)).view(8, -1, 2)[-1]

    return Net(forward, conv=nn.Conv2d(1, 4, (5, 1)), lstm=nn.LSTM(12, 5), fc=nn.Linear(5, 2))


@model(4, 2, 8)
def shared_over_frames():
    def forward(m, x):
        batch, frames = x.shape[:2]
        y = m.conv(x.reshape(batch * frames, 2, 8)).relu()
        return m.gru(y.reshape(batch, frames, -1))[1].squeeze(0)

    return Net(forward, conv=nn.Conv1d(2, 3, 3), gru=nn.GRU(18, 4, batch_first=True))


@model(2, 8, 8)
def patches():
    def forward(m, x):
        tokens = m.norm(m.embed(x).flatten(2).transpose(1, 2) + m.position)
        return F.normalize(F.gelu(m.fc(tokens)).mean(1))

    parts = {"embed": nn.Conv2d(2, 6, 4, 4), "norm": nn.LayerNorm(6), "fc": nn.Linear(6, 5)}
    return Net(forward, position=nn.Parameter(torch.randn(1, 4, 6)), **parts)


@model(5, 6)
def spelled_out():
    def forward(m, x):
        x = m.a(x)
        mean = x.mean(-1, keepdim=True)
        x = (x - mean) / torch.sqrt((x - mean).pow(2).mean(-1, keepdim=True) + 1e-6) * m.gain + 0.5
        x = m.b(0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
        x = m.c(x * F.relu6(x + 3) / 6)
        return x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))

    return Net(forward, gain=torch.randn(4), a=nn.Linear(6, 4), b=nn.Linear(4, 4), c=nn.Linear(4, 3))


@model(2, 12)
def autoencoder():
    return nn.Sequential(
        *(nn.Conv1d(2, 4, 3, 2, 1), nn.SELU(), nn.ConvTranspose1d(4, 4, 3, 2, 1, 1, groups=2), nn.Softplus()),
        *(nn.Upsample(scale_factor=2), nn.Conv1d(4, 2, 3, 2, 1), nn.Mish(), nn.Upsample(size=17, mode="linear")),
    )


@model(2, 12)
def other_norms():
    return nn.Sequential(
        *(nn.InstanceNorm1d(2), nn.Conv1d(2, 6, 3), nn.GroupNorm(2, 6), nn.Hardtanh(), nn.LayerNorm([6, 10])),
        *(nn.GLU(1), nn.Softmax(1)),
    )


@model(4, 6, 6)
def shuffled():
    def forward(m, x):
        x = m.a(x).view(-1, 2, 3, 6, 6).transpose(1, 2).reshape(-1, 6, 6, 6)
        return torch.stack([m.b(x).flip(3), -x[:, [0, 3, 1]]], 1).flatten(1)

    return Net(forward, a=nn.Conv2d(4, 6, 1, groups=2), b=nn.Conv2d(6, 3, 1, groups=3))


@model(3, 20)
def statistics_pooling():
    def forward(m, x):
        y = m.conv(x).relu()
        return m.fc(torch.cat([y.mean(2), y.std(2), x.norm(dim=1).amax(1, keepdim=True)], 1))

    return Net(forward, conv=nn.Conv1d(3, 4, 3), fc=nn.Linear(9, 2))


@model(6, 8)
def assigned_in_place():
    def forward(m, x):
        x = x.clone()
        x[:, 3:] = x[:, 3:] / 250
        return F.linear(F.normalize(m.conv(x).amax(2)), F.normalize(m.centres))

    return Net(forward, conv=nn.Conv1d(6, 4, 3), centres=nn.Parameter(torch.randn(3, 4)))


@model(7)
def regressor():
    layers = nn.Sequential(nn.BatchNorm1d(7), nn.Linear(7, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Linear(9, 1))
    return Net(lambda m, x: m.layers(x).squeeze() * 40 + 100, layers=layers)
