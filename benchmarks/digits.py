"""A network that edgegait did not train: a small CNN for scikit-learn's digits, as ONNX with an .npz."""

import numpy as np

from benchmarks.common import BUILD, making


def files():
    """The paths of the model and of its data. A seeded quarter of the images is the test set."""
    model_path, data_path = BUILD / "digits.onnx", BUILD / "digits.npz"
    with making(model_path):
        if not model_path.exists():
            _write(model_path, data_path)
    return model_path, data_path


def _write(model_path, data_path):
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    images, labels = load_digits(return_X_y=True)
    images = images.reshape(-1, 1, 8, 8).astype(np.float32)
    x, x_test, y, y_test = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
    np.savez(data_path, x=x, y=y, x_test=x_test, y_test=y_test)
    _train(x, y, model_path)


def _train(x, y, path):
    import torch
    from torch import nn

    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(1024, 64), nn.ReLU(), nn.Linear(64, 10)),
    )
    x, y, optimizer = torch.tensor(x), torch.tensor(y), torch.optim.Adam(network.parameters())
    for _ in range(20):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
            optimizer.step()
    torch.onnx.export(network.eval(), (x[:1],), path, external_data=False, verbose=False)
