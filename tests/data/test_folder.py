import json
from datetime import datetime, timedelta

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


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("Ana Lopez-walk-2.csv", ("Ana Lopez", "walk", 2)),
        ("Ana de la Cruz_nordic-walking_2.csv", ("Ana de la Cruz", "nordic-walking", 2)),
        ("site1_Ana-stairs slow.csv", ("site1_Ana", "stairs-slow", 1)),
        ("Ana_stairs-slow-2.csv", ("Ana", "stairs-slow", 2)),
        ("P1 walk 2.csv", ("P1", "walk", 2)),
        ("P1-walk-20250128.csv", ("P1", "walk", 20250128)),
        ("Zoe\u0308-walk-2.csv", ("Zo\u00eb", "walk", 2)),
    ],
)
def test_a_subject_keeps_its_whole_name(tmp_path, name, label):
    write(tmp_path / name)
    assert labels(tmp_path) == [label]


@pytest.mark.parametrize(
    "names",
    [
        ("Anne-Marie-walk-1", "Anne-Sophie-walk-1"),
        ("Ana_Lopez_walk_1", "Ana_Smith_walk_1"),
        ("Ana Lopez", "Ana Smith"),
        ("Ana_de_Lima_walk_1", "Ana_de_Sousa_walk_1"),
        ("ana-lopez-walk-1", "ana-walk-2"),
        ("Ana Lopez-1", "Ana Smith-1"),
        ("walk-Ana-1", "walk-Ben-1"),
        ("20250128-Ana-walk", "20250128-Ben-walk"),
    ],
)
def test_names_that_could_merge_two_people_are_refused(tmp_path, names):
    for name in names:
        write(tmp_path / f"{name}.csv")
    with pytest.raises(InputError, match="cannot tell whose"):
        labels(tmp_path)


def test_an_unusual_activity_is_not_taken_for_a_surname(tmp_path):
    for name in "Ana-nordic-walking-1", "Ana-tango-1", "Ana-walk-1", "P2-Heel-Raise-1", "P2-walk-1":
        write(tmp_path / f"{name}.csv")
    assert [subject for subject, _, _ in labels(tmp_path)] == ["Ana"] * 3 + ["P2"] * 2


def test_a_manifest_keeps_people_apart_or_is_refused(tmp_path):
    for name in "1.csv", "2.csv":
        write(tmp_path / name)
    manifest = "file,subject\n1.csv,Weiß\n2.csv,Weiss\n"
    (tmp_path / "manifest.csv").write_bytes(manifest.encode())
    assert [subject for subject, _, _ in labels(tmp_path)] == ["Weiß", "Weiss"]
    (tmp_path / "manifest.csv").write_bytes(manifest.encode("cp1252"))
    with pytest.raises(InputError, match="save it as CSV UTF-8"):
        labels(tmp_path)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%d-%m-%Y",
        "%m-%d-%Y",
        "%d.%m.%y",
        "%d%m%Y",
        "%Y%m%d%H%M%S",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%Y-%m-%d_%I-%M %p",
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_dates_order_sessions(tmp_path, spelling, seed):
    hours = np.sort(np.random.default_rng(seed).choice(700, 8, replace=False)) * 25
    dates = [(datetime(2024, 6, 28) + timedelta(hours=int(hour))).strftime(spelling) for hour in hours]
    names = [write(tmp_path / f"P1-walk-{date}.csv", rows(0.1)).name for date in dates]
    expected = {name: ("walk", number) for number, name in enumerate(names, start=1)}
    assert {entry.name: (entry.activity, entry.session) for entry in find_entries(tmp_path)[0]} == expected
    listed = "".join(f"{name};A;walk;{date}\n" for name, date in zip(names, dates, strict=True))
    (tmp_path / "manifest.csv").write_text("file;subject;activity;session\n" + listed)
    assert {entry.name: (entry.activity, entry.session) for entry in find_entries(tmp_path)[0]} == expected


@pytest.mark.parametrize("cells", ["A,NaN", "A,NA", "A,#DIV/0!", "A,inf", "A,-", "#N/A,2", "#REF!,2", "n/a,2"])
def test_a_missing_value_is_no_person_and_no_session(tmp_path, cells):
    for name in "one.csv", "two.csv":
        write(tmp_path / name)
    (tmp_path / "manifest.csv").write_text(f"file,subject,session\none.csv,A,1\ntwo.csv,{cells}\n")
    with pytest.raises(InputError, match=r"'two\.csv' without a subject or session"):
        find_entries(tmp_path)


def test_a_person_may_be_called_nan(tmp_path):
    listed = "".join(f"{write(tmp_path / f'{n}.csv').name},{name},#N/A\n" for n, name in enumerate(["Nan", "NA", "#3"]))
    (tmp_path / "manifest.csv").write_text("file,subject,activity\n" + listed)
    assert [(entry.subject, entry.activity) for entry in find_entries(tmp_path)[0]] == [
        ("Nan", ""),
        ("NA", ""),
        ("#3", ""),
    ]


@pytest.mark.parametrize(
    "sessions", [("01/02/2025", "02/01/2025"), ("13/02/2025", "02/14/2025"), ("2025-01-28", "2"), ("28-Jan", "3-Feb")]
)
def test_dates_of_uncertain_order_are_refused(tmp_path, sessions):
    listed = "".join(f"{write(tmp_path / f'{n}.csv').name},A,{session}\n" for n, session in enumerate(sessions))
    (tmp_path / "manifest.csv").write_text("file,subject,session\n" + listed)
    with pytest.raises(InputError, match="year-month-day"):
        labels(tmp_path)


def test_every_file_is_read_or_counted(tmp_path):
    for name in "P1-walk-1.csv", "P1-walk-1.txt", "P2-walk-1.txt", "scratch.txt":
        write(tmp_path / name)
    for name in "P3-walk-1.mat", "P4-walk-1.zip", "read-me.txt":
        (tmp_path / name).write_text("Recorded on 3 March")
    dataset = read_dataset(tmp_path)
    assert dataset.subjects == ["P1", "P2"]
    assert [note.split(":")[0] for note in dataset.notes] == [
        "P1-walk-1.txt",
        "P3-walk-1.mat, P4-walk-1.zip, read-me.txt",
        "scratch.txt",
    ]


def test_a_manifest_is_read_however_its_letters_were_typed(tmp_path):
    rows = "take 1.csv,A,montée", "take 2.csv,A,monte\u0301e", "take\xa03.csv,A,\uff4dontée."
    for number in 1, 2, 3:
        write(tmp_path / f"take {number}.csv")
    (tmp_path / "manifest.csv").write_text("\n".join(["file,subject,activity", *rows]), encoding="utf-8")
    assert [entry.activity for entry in find_entries(tmp_path)[0]] == ["montée"] * 3
    (tmp_path / "manifest.csv").write_text("file,subject\n,A")
    with pytest.raises(InputError, match="no file"):
        find_entries(tmp_path)
