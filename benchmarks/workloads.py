"""A job for each feature. Given a scale, each writes its inputs, and returns its command and its Python call."""

from pathlib import Path

import numpy as np
import skops.io
import torch
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC
from torch import nn
from xgboost import XGBClassifier

import edgegait
from edgegait.backends import onnx, tflite
from edgegait.data.dataset import read_dataset
from edgegait.frontends.messages import quietly
from edgegait.gait.options import Options
from edgegait.gait.synthetic import write_recordings
from edgegait.gait.training import train
from edgegait.gait.verification.enrolment import enroll
from edgegait.ops.common import RELU
from edgegait.ops.pooling import Reduce
from edgegait.ops.recurrent import Lstm
from edgegait.spec import Reading
from edgegait.zoo.batch import batch
from edgegait.zoo.gates.check import check
from edgegait.zoo.runner import Runner
from tests.audio_models import RATE_HZ, Mfcc, sounds
from tests.graphs import Net


def stack(layers, int8, seed=0):
    net = Net((48, 12), seed, int8)
    x = net.x
    for layer in range(layers):
        x = net.conv(x, 12 + layer % 5, (3,), pads=((1, 1),), bounds=RELU)
    return net, net.model(net.dense(net.add(Reduce("mean", (0,)), x), 4))


def compiling(model, **options):
    arguments = [part for key, value in options.items() for part in (f"--{key.replace('_', '-')}", value)]
    arguments = [part for part in arguments if part is not True]
    return ["compile", model, "--out", "cli", *arguments], lambda: edgegait.compile(model, out="api", **options)


def long_recording(scale):
    write_recordings(Path("walks"), people=1, sessions=1, seconds=1800 * scale, rate_hz=100)
    return ["data", "walks"], lambda: read_dataset(Path("walks"))


def many_recordings(scale):
    write_recordings(Path("walks"), people=20 * scale)
    return ["data", "walks"], lambda: read_dataset(Path("walks"))


def training(model, file, **options):
    def case(scale):
        write_recordings(Path("walks"), seconds=20 * scale)
        arguments = [part for key, value in options.items() for part in (f"--{key}", value)]
        command = ["train", "--data", "walks", "--model", model, "--out", file, *arguments]
        return command, lambda: train(read_dataset(Path("walks")), Options(model, **options))

    return case


def deep_int8(layers, **options):
    Path("net.tflite").write_bytes(tflite.serialize(stack(layers, True)[1])[0])
    return compiling("net.tflite", **options)


def long_sequence(scale):
    net = Net((100 * scale, 6))
    Path("net.tflite").write_bytes(tflite.serialize(net.model(net.recurrent(Lstm(), net.x, 32)))[0])
    return compiling("net.tflite")


def float_network(layers, samples, **options):
    net, model = stack(layers, False)
    Path("net.onnx").write_bytes(onnx.write(model, "net")["net.onnx"])
    np.savez("x.npz", x=net.rng.normal(size=(samples, *net.x.shape)).astype(np.float32))
    return compiling("net.onnx", data="x.npz", **options)


def pytorch_program(scale):
    layers = [module for _ in range(5 * scale) for module in (nn.Conv1d(8, 8, 3, padding=1), nn.ReLU())]
    x = torch.randn(200, 8, 32, generator=torch.manual_seed(0))
    torch.export.save(torch.export.export(nn.Sequential(*layers).eval(), (x[:1],)), "net.pt2")
    np.savez("x.npz", x=x.numpy())
    return compiling("net.pt2", data="x.npz")


def enrolment(scale):
    write_recordings(Path("people"), sessions=2)
    train(read_dataset(Path("people")), Options("gaitnet", "verify", epochs=3)).save(Path("embedding.pt"))
    write_recordings(Path("owner"), people=1, sessions=1, seconds=60 * scale)
    arguments = ["enroll", "embedding.pt", "--data", "owner", "--scorer", "ocsvm"]
    return arguments, lambda: enroll(Path("embedding.pt"), Path("owner"), "ocsvm", None, Reading())


def estimator(unfitted, samples, **options):
    x, y = make_classification(samples, 30, n_informative=12, n_classes=4, random_state=0)
    skops.io.dump(unfitted.fit(x, y), "model.skops")
    np.savez("x.npz", x=x.astype(np.float32), y=y)
    return compiling("model.skops", data="x.npz", **options)


def exported(module, *inputs):
    with quietly():
        torch.onnx.export(module.eval(), inputs, "net.onnx", dynamo=False)
    return "net.onnx"


def noise(*shape):
    return torch.randn(*shape, generator=torch.manual_seed(0))


class Stepping(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(6, 32, batch_first=True), nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])


def stateful(scale):
    np.savez("x.npz", x=noise(10, 100 * scale, 1, 6))
    return compiling(exported(Stepping(), noise(1, 1, 6)), data="x.npz", keep_state=True)


class Fusion(nn.Module):
    def __init__(self, ports):
        super().__init__()
        self.stems = nn.ModuleList(nn.Linear(20 + port, 16) for port in range(ports))
        self.heads = nn.ModuleList(nn.Linear(16, 3) for _ in range(ports))

    def forward(self, *inputs):
        joined = sum(stem(x).relu() for stem, x in zip(self.stems, inputs, strict=True))
        return tuple(head(joined) for head in self.heads)


def ports(scale):
    inputs = [noise(200, 20 + port) for port in range(2 * scale)]
    np.savez("x.npz", **{f"x{port}": x for port, x in enumerate(inputs)})
    return compiling(exported(Fusion(len(inputs)), *(x[:1] for x in inputs)), data="x.npz")


def classifier(channels):
    layers = nn.Conv1d(channels, 16, 3), nn.ReLU(), nn.MaxPool1d(2), nn.Conv1d(16, 16, 3), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(16, 3))


def stream(scale):
    np.savez("x.npz", x=(x := noise(200, 6, 128 * scale)))
    return compiling(exported(classifier(6), x[:1]), data="x.npz", rate=50, hop=8)


def audio(scale):
    x, module = sounds(100, 3200 * scale)[0], nn.Sequential(Mfcc(512, 320, center=False), classifier(13))
    torch.export.save(torch.export.export(module.eval(), (torch.from_numpy(x[:1]),)), "net.pt2")
    np.savez("x.npz", x=x)
    return compiling("net.pt2", data="x.npz", rate=RATE_HZ, hop=640, channels="audio")


def boosting(scale):
    x, y = make_classification(1500, 30, n_informative=12, n_classes=4, flip_y=0.1, random_state=0)
    XGBClassifier(n_estimators=20 * scale, max_depth=4, n_jobs=1).fit(x, y).save_model("model.json")
    np.savez("x.npz", x=x.astype(np.float32), y=y)
    return compiling("model.json", data="x.npz")


def raised(scale):
    """Its last layer takes a small difference of large values, which int8 loses."""
    torch.manual_seed(0)
    hidden = [module for _ in range(2 * scale) for module in (nn.Linear(16, 16), nn.LayerNorm(16), nn.Tanh())]
    twins, difference = nn.Linear(16, 2), nn.Linear(2, 1)
    twins.weight.data[1], twins.bias.data[1] = twins.weight.data[0] + 0.003 * noise(16), twins.bias.data[0]
    difference.weight.data[0] = torch.tensor([1.0, -1.0])
    np.savez("x.npz", x=(x := noise(500, 16)))
    return compiling(exported(nn.Sequential(*hidden, twins, nn.Tanh(), difference), x[:1]), data="x.npz")


def verifier(scale):
    write_recordings(Path("people"), sessions=2, seconds=20 * scale)
    train(read_dataset(Path("people")), Options("gaitnet", "verify", epochs=1)).save(Path("embedding.pt"))
    return compiling("embedding.pt", max_far="99%")  # One epoch on a few people gives a poor verifier.


def write_zoo(models):
    Path("zoo").mkdir()
    for seed in range(models):
        Path("zoo", f"{seed}.tflite").write_bytes(tflite.serialize(stack(3, True, seed)[1])[0])


def gates(scale):
    write_zoo(2 * scale)
    Path("edgegait.toml").write_text('models = ["zoo"]\nformat = "c"\nmax-flash = "64KiB"\n')
    return ["check", "--jobs", 1, "--no-cache"], lambda: check(runner=Runner(processes=1))


def zoo(scale):
    write_zoo(2 * scale)
    arguments = ["batch", "zoo", "--out", "cli", "--format", "c", "--jobs", 1, "--cache", "cli-cache"]
    return arguments, lambda: batch(
        ["zoo"], Path("api"), runner=Runner(processes=1, cache=Path("api-cache")), format="c"
    )


CASES = {
    "`data`: one recording of 30 minutes": long_recording,
    "`data`: 60 recordings": many_recordings,
    "`train gaitnet`, 5 epochs: 8 minutes of walking": training("gaitnet", "m.pt", epochs=5),
    "`train rf`: 8 minutes of walking": training("rf", "m.skops"),
    "`compile`, int8 TFLite: 20 layers": lambda scale: deep_int8(20 * scale),
    "`compile`, int8 LSTM: 100 steps": long_sequence,
    "`compile`, ONNX with PTQ: 10 layers": lambda scale: float_network(10 * scale, 200),
    "`compile`, ONNX with PTQ: 2,000 samples": lambda scale: float_network(4, 2000 * scale),
    "`compile --quant qat`: 200 samples": lambda scale: float_network(3, 200 * scale, quant="qat"),
    "`compile`, a forest: 30 trees": lambda scale: estimator(RandomForestClassifier(30 * scale, random_state=0), 1500),
    "`compile`, an SVM: 500 samples": lambda scale: estimator(SVC(), 500 * scale),
    "`compile --features 20`, an SVM: 300 samples": lambda scale: estimator(SVC(), 300 * scale, features=20),
    "`compile --format m2cgen`, a forest: 2 trees": lambda scale: estimator(
        RandomForestClassifier(2 * scale, max_depth=6, random_state=0), 500, format="m2cgen"
    ),
    "`compile --format arduino,zephyr`: 3 layers": lambda scale: deep_int8(3 * scale, format="arduino,zephyr"),
    "`compile`, PyTorch `.pt2`: 5 layers": pytorch_program,
    "`compile --fit --fit-seconds 60`: 200 samples": lambda scale: float_network(
        3, 200 * scale, fit=True, max_flash=3500, max_drift="30%", fit_seconds=60
    ),
    "`compile --keep-state`, a GRU: sequences of 100 steps": stateful,
    "`compile`, several ports: 2 inputs and 2 outputs": ports,
    "`compile --rate`, a stream: windows of 128 samples": stream,
    "`compile --rate`, an MFCC and a network: 0.2 s of audio": audio,
    "`compile`, XGBoost: 20 rounds of 4 trees": boosting,
    "`compile --precision int16`: 1 layer": lambda scale: float_network(scale, 200, precision="int16"),
    "`compile`, where automatic precision raises layers: 2 blocks": raised,
    "`compile`, an embedding with its verifier: 5 minutes of walking": verifier,
    "`enroll`: a minute of walking": enrolment,
    "`batch`: 2 models": zoo,
    "`check`: 2 models": gates,
}
