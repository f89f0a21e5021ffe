import json

import numpy as np
import pytest
from click.testing import CliRunner

from edgegait.cli import main
from edgegait.data.dataset import read_dataset
from edgegait.data.folder import find_entries
from edgegait.errors import InputError
from tests.data.recordings import rows, windows_of, write, write_folder


def labels(path):
    return [(entry.subject, entry.activity, entry.session) for entry in find_entries(path)[0]]


def data(*arguments):
    return CliRunner().invoke(main, ["data", *map(str, arguments)])


def test_names_give_subject_activity_and_session(tmp_path):
    for name in "a/P1-stairs-slow.csv", "b/P10-walk-session2.csv", "b/p1_Walk_3.CSV", "b/._P1-walk-1.csv", "notes.txt":
        write(tmp_path / name)
    assert labels(tmp_path) == [("P1", "stairs-slow", 1), ("P10", "walk", 2), ("P1", "walk", 3)]
    assert [entry.name for entry in read_dataset(tmp_path, activity="Stairs").entries] == ["a/P1-stairs-slow.csv"]
    with pytest.raises(InputError, match=r"'stair'.*stairs-slow, walk"):
        read_dataset(tmp_path, activity="stair")


def test_other_names_need_a_manifest(tmp_path):
    for name in "one.csv", "sub/two.csv", "three.csv":
        write(tmp_path / name)
    with pytest.raises(InputError, match=r"one\.csv.*manifest\.csv"):
        labels(tmp_path)
    manifest = "\ufeffMy study\nSession;Subject;File\n2025-03-10;Zoë;one.csv\n;;\n2025-03-09;Zoë;sub\\two.csv\n"
    (tmp_path / "manifest.csv").write_text(manifest, encoding="utf-8")
    assert labels(tmp_path) == [("Zoë", "", 2), ("Zoë", "", 1)]
    assert read_dataset(tmp_path).notes == ["three.csv: not in the manifest, so left out"]


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("file,subject\ngone.csv,A", "'gone.csv', which does not exist"),
        ("file,subject\none.csv,A\none.csv,B", "'one.csv' twice"),
        ("file,subject\none.csv,", "without a subject"),
        ("name,person\none.csv,A", "needs a header"),
    ],
)
def test_bad_manifests(tmp_path, manifest, cause):
    write(tmp_path / "one.csv")
    (tmp_path / "manifest.csv").write_text(manifest)
    with pytest.raises(InputError, match=cause):
        labels(tmp_path)


def test_the_command_shows_a_folder_and_counts_what_it_leaves_out(tmp_path):
    write(write_folder(tmp_path, seconds=10) / "P3-walk-4.csv", rows(1))
    shown = data(tmp_path).stdout
    for fact in "Subjects    3", "50 Hz", "g and deg/s", "Windows     81", "P3-walk-4.csv: shorter than a window":
        assert fact in shown
    assert [each["windows"] for each in json.loads(data(tmp_path, "--json").stdout)["recordings"]] == [9] * 9 + [0]


def test_the_command_exports_and_plots_one_recording(tmp_path):
    result = data(write(tmp_path / "P7-jog-2.csv"), "--out", tmp_path / "w.npz", "--plot", tmp_path / "p.svg")
    assert result.exit_code == 0
    with np.load(tmp_path / "w.npz") as saved:
        np.testing.assert_allclose(saved["x"], windows_of(rows()), atol=1e-4)
        assert [saved[name][1] for name in ("y", "subject", "session", "recording", "start")] == [
            0,
            "P7",
            2,
            "P7-jog-2.csv",
            50,
        ]
    assert "Acceleration (g)" in (tmp_path / "p.svg").read_text()


def test_a_failed_command_leaves_earlier_output_whole(tmp_path):
    (tmp_path / "w.npz").write_text("earlier")
    (write_folder(tmp_path / "data", seconds=3) / "P2-walk-9.csv").touch()
    result = data(tmp_path / "data", "--out", tmp_path / "w.npz")
    assert (result.exit_code, (tmp_path / "w.npz").read_text()) == (2, "earlier")
    assert "P2-walk-9.csv is empty" in result.stderr


def test_the_command_never_overwrites_a_recording(tmp_path):
    path = write(tmp_path / "a.csv")
    assert data(path, "--out", path).exit_code == 2
    assert "cannot write to" in data(path, "--out", path / "w.npz").stderr
    assert len(read_dataset(path).windows) == 5
