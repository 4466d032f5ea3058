"""The commands on saved datasets and on the folders of caches."""

import pytest

from tonicdp.datasets import SyntheticNMNIST
from tonicdp.transforms import ToFrame


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def digits(tmp_path):
    return SyntheticNMNIST(tmp_path / "data", n_samples=10)


@pytest.fixture(params=["saved", "cache", "web"])
def folder(request, digits, tmp_path):
    if request.param == "cache":
        digits.cache(tmp_path / "caches")
        return next((tmp_path / "caches").glob("tonicdp-cache-*"))
    digits.save_to_disk(tmp_path / "saved")
    if request.param == "saved":
        return tmp_path / "saved"
    web = request.getfixturevalue("web")
    web.files.update(
        {
            f"/saved/{path.relative_to(tmp_path / 'saved')}": path.read_bytes()
            for path in (tmp_path / "saved").rglob("*")
            if path.is_file()
        }
    )
    return f"{web.url}/saved"


def test_each_command_takes_the_folder(command, digits, folder, tmp_path):
    events, label = digits[0]
    error, output = command("info", folder)
    assert error is None
    assert "Samples:  10\n" in output
    assert f"Sample 0: ({len(events):,} events, {label})" in output

    error, output = command("verify", folder, "--samples")
    assert error is None
    assert "10 samples, and every checksum matches" in output
    assert "Read:     10 of 10 samples" in output

    assert command("show", folder, "--index", "3", "-o", "a.png") == (
        None,
        f"Drew {len(digits[3][0]):,} events in a.png\n",
    )
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_saved_frames_are_described_and_drawn_and_are_not_odd(command, digits):
    digits.map(ToFrame(digits.sensor_size, n_time_bins=3)).save_to_disk("frames")
    _, output = command("info", "frames")
    assert "of shape (3, 2, 34, 34)" in output
    assert f"Classes:  0: {digits.classes[0]}, 1: " in output
    assert command("show", "frames") == (None, "Drew sample 0 in frames-0.png\n")
    error, output = command("verify", "frames", "--samples")
    assert error is None
    assert "Odd" not in output


def test_verify_names_the_damaged_sample(command, digits, tmp_path):
    digits.save_to_disk("saved")
    records = bytearray((tmp_path / "saved/records").read_bytes())
    records[len(records) // 2] ^= 1
    (tmp_path / "saved/records").write_bytes(records)
    error, output = command("verify", "saved")
    assert "has 1 fault" in error
    assert "DAMAGED: " in output and "saved (sample " in output
    assert output.count("DAMAGED") == 1


def test_what_does_not_fit_a_saved_dataset_is_refused(command, digits, tmp_path):
    digits.save_to_disk("saved")
    assert "checked whole" in command("verify", "saved", "--split", "train")[0]
    assert "--index" in command("show", "saved", "--start", "1")[0]
    assert "There is no sample 10" in command("show", "saved", "--index", "10")[0]
    (tmp_path / "saved/table").unlink()
    assert "table" in command("info", "saved")[0]


def test_a_store_is_reached_with_storage_options(command, digits, s3, tmp_path):
    digits.save_to_disk("saved")
    url = s3.upload(tmp_path / "saved")
    flags = [f"--storage-option={name}={s3.options[name]}" for name in ("key", "secret", "endpoint_url")]
    assert command("verify", url, *flags) == (None, f"{url}: 10 samples, and every checksum matches\n")
    assert "Samples:  10" in command("info", url, *flags)[1]
