"""Files as devices and their apps export them. The values are synthetic."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from edgegait.cli import main
from edgegait.data import storage
from edgegait.data.dataset import read_dataset
from edgegait.errors import InputError
from edgegait.spec import DataSource, Reading
from tests.data.recordings import TITLES, rows, signal, text, windows_of, write

TABLE = rows()
CLEAN = text(TABLE)
HEADER, BODY = CLEAN.split("\n", 1)
G = 9.80665


def read(path, **reading):
    return read_dataset(path, Reading(**reading))


def assert_signal(dataset, table=TABLE):
    np.testing.assert_allclose(dataset.windows.x, windows_of(table), atol=2e-3)


def titled(clock, acc, gyro, axes="XYZ"):
    return ",".join([clock, *map(acc.format, axes), *map(gyro.format, axes)]) + "\n"


def timed(start, spelling, cut=3):
    stamps = (pd.Timestamp(start) + pd.to_timedelta(TABLE[:, 0], "ms")).strftime(spelling)
    return text([[stamp[:-cut], *row[1:]] for stamp, row in zip(stamps, TABLE.tolist(), strict=True)])


def write_sensors(acc, gyro):
    write(acc, TABLE[:, :4], ["time", "x", "y", "z"])
    write(gyro, TABLE[:, [0, 4, 5, 6]], ["time", "x (deg/s)", "y (deg/s)", "z (deg/s)"])


EXPORTS = {
    "device prefix": titled("Node_7A_Timestamp", "Node_7A_Accel_WR_{}_CAL", "Node_7A_Gyro_{}_dps") + BODY,
    "dotted paths": titled("header.stamp", "imu.linear_acceleration.{}", "imu.angular_velocity.{} [deg/s]") + BODY,
    "short names": titled("Time since start in ms", "Chip_Ac{}", "Chip_Gy{} (deg/s)") + BODY,
    "frames in names": titled("#timestamp [ms]", "a_RS_S_{}", "w_RS_S_{} [deg s^-1]", "xyz") + BODY,
    "units row": titled("Clock", "Acc{}", "Gyr{}") + "[ms],g,g,g,(°/s),(°/s),(°/s)\n" + BODY,
    "body axes": titled("time", "acc_{}", "gyr_{} (dps)", ["ml", "v", "ap"]) + BODY,
    "numbered axes": titled("DeviceTime [ms]", "accel{}", "gyro{} (deg/s)", "123") + BODY,
    "gyroscope in another order": text(
        TABLE[:, [0, 1, 2, 3, 6, 4, 5]], ["t", "acc_ap", "acc_ml", "acc_v", "gyr_v_dps", "gyr_ap_dps", "gyr_ml_dps"]
    ),
    "raw beside calibrated": text(
        np.hstack([TABLE[:, 1:4] * 4096, TABLE]), [*(f"S1_acc_{a}_raw" for a in "xyz"), *(f"S1_{t}" for t in TITLES)]
    ),
    "a column names the sensor": text(
        [
            [row[0], label, *values]
            for row in TABLE.tolist()
            for label, values in {"LINEAR_ACCELERATION": [0] * 3, "ACCELEROMETER": row[1:4], "GYRO": row[4:]}.items()
        ],
        ["time", "type", "x", "y", "z"],
    ),
    "sensors above their axes": ",Accelerometer (g),,,Gyroscope (deg/s),,\nTime,X,Y,Z,X,Y,Z\n" + BODY,
    "sensors, axes and units": "Time,Acc,Acc,Acc,Gyro,Gyro,Gyro\n,x,y,z,x,y,z\nms,g,g,g,dps,dps,dps\n" + BODY,
    "only units name the sensors": titled("X [ms]", "{} (g)", "{} (deg/s)") + BODY,
    "another language": titled("Zeit (ms)", "Beschleunigung {} (g)", "Drehrate {} (°/s)") + BODY,
    "a comment as the header": "# " + CLEAN.replace(",", " "),
    "spaces within and between titles": (titled("Time (ms)", "Acc {} (g)", "Gyro {} (dps)") + BODY).replace(",", "   "),
    "serial plotter": "Ready: 1\n" + "".join(",".join(map("{}:{}".format, TITLES, row)) + "\n" for row in TABLE),
    "a 16-bit clock overflows": text(np.column_stack([(TABLE[:, 0] + 62_010) % 2**16, TABLE[:, 1:]])),
    "a 32-bit clock overflows": text(np.column_stack([(1000 * TABLE[:, 0] - 2e6) % 2**32, TABLE[:, 1:]])),
    "a spreadsheet's days": text(np.column_stack([45_000.5 + TABLE[:, 0] / 864e5, TABLE[:, 1:]])),
    "minutes": text(TABLE / [60_000, *[1] * 6], ["Time (min)", *TITLES[1:]]),
    "long preamble": "// Channels: aX aY aZ gX gY gZ\n" + "// Gain: 2\n" * 300 + CLEAN,
    "minutes across the hour": timed("10:59:57", "%M:%S.%f"),
    "hours across midnight": timed("23:59:57", "%H:%M:%S.%f"),
    "milliseconds after a colon": timed("09:00:00", "%H:%M:%S:%f"),
    "day first across midnight": timed("2025-01-12 23:59:57", "%d/%m/%Y %H:%M:%S.%f"),
    "last line cut short": CLEAN + "6000,0.1,-",
    "last number cut short": pd.DataFrame(rows(6.02), columns=TITLES).to_csv(index=False, float_format="%.5f")[:-7],
}


@pytest.mark.parametrize("export", EXPORTS)
def test_exports_give_the_signal(tmp_path, export):
    (tmp_path / "a.txt").write_text(EXPORTS[export], encoding="utf-8")
    dataset = read(tmp_path / "a.txt", gyro_unit="deg/s" if export == "a column names the sensor" else None)
    assert_signal(dataset)
    assert len(dataset.recordings[0].segments[0][1]) == len(TABLE)


@pytest.mark.parametrize(
    ("acc", "gyro"),
    [
        ("P1-walk-2/Bud-A1B2-R-ACCELEROMETER.csv", "P1-walk-2/Bud-A1B2-R-GYROSCOPE.csv"),
        ("P1-walk-2/take_Accelerometer_100.000Hz.csv", "P1-walk-2/take_Gyroscope_200.000Hz.csv"),
        ("P1-walk-2/WatchAccel.txt", "P1-walk-2/WatchGyro.txt"),
        ("P1-walk-2/Acceleration.csv", "P1-walk-2/AngularVelocity.csv"),
        ("P1-walk-2-acc.csv", "P1-walk-2-gyro.csv"),
        ("my-study/acc_P1_walk_2.tsv", "my-study/gyr_P1_walk_2.tsv"),
        ("accel/P1-walk-2.csv", "gyro/P1-walk-2.csv"),
    ],
)
def test_a_file_for_each_sensor(tmp_path, acc, gyro):
    write_sensors(tmp_path / acc, tmp_path / gyro)
    write((tmp_path / acc).with_name("P1-walk-2-mag.csv"), TABLE[:, :4], ["time", "x", "y", "z"])
    dataset = read(tmp_path)
    assert [(entry.subject, entry.activity, entry.session) for entry in dataset.entries] == [("P1", "walk", 2)]
    assert "mag.csv: no recording" in dataset.notes[-1]
    assert_signal(dataset)


@pytest.mark.parametrize("name", ["Inertial.csv", "imu_data.csv", "TS-0123_2025-03-10-09-59-56_lowg.csv"])
def test_a_folder_names_its_one_recording(tmp_path, name):
    for folder in "Ana-walk-2", "Bo-walk-1":
        write(tmp_path / folder / name)
        write(tmp_path / folder / "Battery.csv", TABLE[:, :2], ["time", "volts"])
    assert [(entry.subject, entry.session) for entry in read(tmp_path).entries] == [("Ana", 2), ("Bo", 1)]


def test_two_files_with_dates_keep_the_offset_between_them(tmp_path):
    for name, first, channels in ("acc", 0, slice(1, 4)), ("gyro", 50, slice(4, 7)):
        frame = pd.DataFrame(TABLE[first:, channels], columns=TITLES[channels])
        frame.insert(0, "time", pd.Timestamp("2025-03-01") + pd.to_timedelta(TABLE[first:, 0], "ms"))
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    assert_signal(read(tmp_path), TABLE[50:])


def test_archives_and_workbooks_are_read_as_folders(tmp_path):
    (tmp_path / "P1-walk-1.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with zipfile.ZipFile(tmp_path / "P2-walk-1.zip", "w") as archive:
        archive.writestr("Raw Data.csv", CLEAN)
        archive.writestr("meta/device.csv", "property,value\nmodel,X\n")
    with zipfile.ZipFile(tmp_path / "study.zip", "w") as archive:
        for name in "P3-walk-1.csv", "more/P4-walk-1.txt", "__MACOSX/._P3-walk-1.csv":
            archive.writestr(name, CLEAN)
    frame = pd.DataFrame(TABLE, columns=TITLES)
    frame.to_excel(tmp_path / "P5-walk-1.xlsx", index=False)
    with pd.ExcelWriter(tmp_path / "P6-walk-1.xlsx") as workbook:
        frame.iloc[:, :4].to_excel(workbook, sheet_name="Accelerometer", index=False)
        frame.iloc[:, [0, 4, 5, 6]].to_excel(workbook, sheet_name="Gyroscope", index=False)
    dataset = read(tmp_path)
    assert dataset.subjects == ["P1", "P2", "P3", "P4", "P5", "P6"]
    np.testing.assert_allclose(dataset.windows.x, np.tile(windows_of(TABLE), (6, 1, 1)), atol=1e-4)
    for name in "P1-walk-1.csv.gz", "P2-walk-1.zip", "P5-walk-1.xlsx", "P6-walk-1.xlsx":
        assert_signal(read(tmp_path / name))


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        (
            "Uhr,Surge,Sway,Heave,P (deg/s),Q (deg/s),R (deg/s)\n",
            "time=uhr,acc_x=Surge,acc_y=Sway,acc_z=4,gx=P,gy=Q,gz=R",
        ),
        (HEADER.replace("acc_y[g]", "Sway") + "\n", "acc_y=Sway"),
        ("", "time,acc_x,acc_y,acc_z,gyro_x[deg/s],gyro_y,gyro_z"),
    ],
)
def test_columns_maps_what_is_not_recognised(tmp_path, header, columns):
    (tmp_path / "a.csv").write_text(header + BODY)
    arguments = ["data", str(tmp_path / "a.csv"), "--out", str(tmp_path / "w.npz")]
    assert "--columns" in CliRunner().invoke(main, arguments).stderr
    assert CliRunner().invoke(main, [*arguments, "--columns", columns]).exit_code == 0
    np.testing.assert_allclose(np.load(tmp_path / "w.npz")["x"], windows_of(TABLE), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b'{"accX": [1]}', "not a table of text"),
        ("a.npy", b"\x93NUMPY" + bytes(500), "not a table of text"),
        ("a.zip", b"PK\x03\x04", "cannot unpack"),
        ("a.xlsx", CLEAN.encode(), "cannot unpack"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:200], "cannot unpack"),
        ("Gyroscope.csv", b"time,x,y,z\n0,1,2,3\n", "one sensor"),
        ("a.csv", text(TABLE * [32.768, *[1] * 6], ["Clock", *TITLES[1:]]).encode(), "may count ticks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name)


def test_the_size_limit_holds_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_FILE_BYTES", 1000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"0" * 2000))
    with pytest.raises(InputError, match="larger than the limit"):
        read(tmp_path / "a.csv.gz")


@pytest.mark.parametrize("clock", ["time", "", None])
@pytest.mark.parametrize("seed", range(3))
def test_rows_of_another_sensor_are_not_lost_samples(tmp_path, clock, seed):
    rng = np.random.default_rng(seed)
    imu = pd.DataFrame(TABLE[:, 1:], TABLE[:, 0] / 1000, TITLES[1:])
    pressure = pd.DataFrame({"pressure": 1013.0}, rng.uniform(0, 6, 10 * 8**seed))
    frame = pd.concat([imu, pressure]).sort_index().rename_axis(clock)
    frame.to_csv(tmp_path / "a.csv", index=clock is not None)
    dataset = read(tmp_path / "a.csv", rate_hz=50 if clock is None else None)
    assert_signal(dataset)
    assert dataset.notes == []


def test_sensors_on_rows_of_their_own_are_aligned(tmp_path):
    times = np.arange(600) / 100
    acc = pd.DataFrame(signal(times)[:, :3], times, TITLES[1:4])
    gyro = pd.DataFrame(signal(times + 0.004)[:, 3:], times + 0.004, TITLES[4:])
    pd.concat([acc, gyro]).sort_index().rename_axis("time").to_csv(tmp_path / "a.csv")
    errors = read(tmp_path / "a.csv").windows.x[1] - signal(0.004 + np.arange(50, 150) / 50)
    assert np.abs(errors / [0.3, 0.3, 0.3, 90, 90, 90]).max() < 0.01


@pytest.mark.parametrize(("title", "option"), [("", "m/s2"), ("[g]", "m/s2"), ("[m/s2]", None)])
def test_slow_movement_is_not_taken_for_gravity(tmp_path, title, option):
    table = rows(12)
    turn = 1.6 * table[:, 0] / 1000
    table[:, 1:4] = 0.12 * np.column_stack([np.sin(turn), np.cos(turn), 0 * turn])
    path = write(tmp_path / "a.csv", table * [1, G, G, G, 1, 1, 1], [t.replace("[g]", title) for t in TITLES])
    assert_signal(read(path, acc_unit=option), table)


def test_a_stated_unit_wins_over_the_header_and_gravity(tmp_path):
    dataset = read(write(tmp_path / "a.csv"), acc_unit="m/s2", gyro_unit="rad/s")
    assert_signal(dataset, TABLE * [1, *[1 / G] * 3, *[180 / np.pi] * 3])


def test_a_stated_unit_is_for_the_files_that_lack_one_if_some_do(tmp_path):
    write(tmp_path / "P1-walk-1.csv")
    write(tmp_path / "P1-walk-2.csv", TABLE * [1, 1, 1, 1, *[np.pi / 180] * 3], [t.split("[")[0] for t in TITLES])
    x = read(tmp_path, gyro_unit="rad/s").windows.x
    np.testing.assert_allclose(x, np.tile(windows_of(TABLE), (2, 1, 1)), atol=1e-4)


def test_a_trained_file_is_read_by_the_rule_of_its_release(tmp_path):
    old = DataSource.model_validate_json('{"path": "", "fingerprint": "", "reading": {"acc_unit": "m/s2"}}')
    assert_signal(read_dataset(write(tmp_path / "a.csv"), old.reading))
    new = DataSource(path="", fingerprint="", reading=Reading(acc_unit="m/s2"))
    assert DataSource.model_validate_json(new.model_dump_json()).reading.units_are_final


@pytest.mark.parametrize(
    ("gains", "offset", "named"),
    [
        ([0, 0, 0], 0, "dead: x, y, z"),
        ([1, 0, 1], 250, "dead: y stayed"),
        ([np.pi / 180] * 3, 0, "too little to be in deg/s"),
        ([180 / np.pi] * 3, 0, "too much to be in deg/s"),
    ],
)
def test_a_faulty_gyroscope_is_named(tmp_path, gains, offset, named):
    table = rows(6, 104) * [1, 1, 1, 1, *gains] + [0, 0, 0, 0, 0, offset, 0]
    (note,) = read(write(tmp_path / "a.csv", table)).notes
    assert named in note
