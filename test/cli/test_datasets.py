import io
import re
import sys
import warnings

import fsspec

from fixtures import formats, long_datasets
from fixtures.archives import write
from fixtures.events import make
from fixtures.server import reply
from tonicdp import datasets


def test_list_and_info(command):
    error, listing = command("list")
    rows = {line.split()[0]: line for line in listing.splitlines() if line.startswith(" ")}
    assert (error, sorted(rows, key=str.lower)) == (None, datasets.names())
    assert "downloads" in rows["NMNIST"] and "by hand" in rows["PEDRo"] and "generated" in rows["YinYang"]
    assert listing.index("Objects") < listing.index("NMNIST") < listing.index("Actions") < listing.index("HARDVS")
    assert "10: Other gestures" in command("info", "DVSGesture")[1]
    _, facts = command("info", "nmnist")
    assert all(fact in facts for fact in ("60,000", "34 x 34", "train.zip", "CC BY-SA", "Orchard"))
    assert command("info", "nmnst")[0] == "Error: There is no dataset called 'nmnst'. Did you mean NMNIST?"


def test_prepare_and_verify(command, published_nmnist, tmp_path):
    assert "missing" in command("verify", "NMNIST", "--root", tmp_path)[0]
    assert "not 'val'" in command("prepare", "NMNIST", "--root", tmp_path, "--split", "val")[0]
    assert not published_nmnist.requests
    assert "23 samples" in command("prepare", "NMNIST", "--root", tmp_path)[1]
    assert command("verify", "NMNIST", "--root", tmp_path) == (
        None,
        "train.zip: SHA-256 matches\nNMNIST train: 23 samples\n",
    )
    (tmp_path / "NMNIST/train.zip").write_bytes(b"changed")
    assert "not the published" in command("verify", "NMNIST", "--root", tmp_path)[0]


def test_verify_reads_every_sample_and_names_each_odd_or_damaged_one(command, tmp_path):
    fine = formats.npz(make([5, 905], [1, 639], [2, 3], [0, 1]))
    files = {"a": fine[:-9], "b": fine, "c": formats.npz(make([])), "d": b"x", "e": formats.npz(make([0], 640))}
    for name, data in files.items():
        write(tmp_path / f"NImageNet/extracted_val/n01440764/{name}.npz", data)
    write(tmp_path / "NImageNet/extracted_val/n01443537/a.npz", b"")
    error, report = command("verify", "NImageNet", "--root", tmp_path, "--samples", "--option", "mini=true")
    assert "5 fault(s)" in error  # The missing split, the count and three files.
    for line in [
        r"FAILED: .*train_Part_1\.zip is missing",
        "NImageNet val: 6 samples, NOT as published: 5,000",
        "Classes:  1 of 2, with 3 samples each; none of n01443537",
        "Extent:   x 1 to 640, y 0 to 3, p 0 to 1",
        "Duration: 0 to 900",
        *(rf"DAMAGED: .*{name}\.npz" for name in ("764/a", "d", "537/a")),
        r"Odd: .*c\.npz holds no events",
        r"Odd: .*e\.npz has events off the sensor",
    ]:
        assert re.search(line, report), report
    assert command("verify", "YinYang", "--split", "val", "--samples")[0] is None
    assert "NImageNet has ['mini', 'variant']" in command("verify", "NImageNet", "--option", "small=1")[0]


def test_check_links(command, published_nmnist):
    assert command("check-links", "NMNIST") == (None, f"ok      NMNIST {published_nmnist.url}/NMNIST/train.zip\n")
    published_nmnist.script = [reply(202)]
    error, output = command("check-links", "NMNIST")
    assert "1 of the addresses" in error and "FAILED" in output and "202" in output


def test_a_file_under_another_name_is_verified_and_copied(command, published_nmnist, tmp_path):
    write(tmp_path / "NMNIST/TRAIN.zip", published_nmnist.files["/NMNIST/train.zip"])
    assert command("verify", "NMNIST", "--root", tmp_path)[1].lower().startswith("train.zip: sha-256 matches")
    assert "23 samples" in command("prepare", "NMNIST", "--root", tmp_path, "--local", tmp_path / "scratch")[1]
    assert (tmp_path / "scratch/NMNIST/TRAIN.zip").exists() and not published_nmnist.requests


def test_a_remote_root_is_verified_and_copied_but_never_written(command, published_nmnist, tmp_path, memory):
    assert f"put it at {memory}/NMNIST/train.zip" in command("prepare", "NMNIST", "--root", memory)[0]
    fsspec.filesystem("memory").pipe(f"{memory}/NMNIST/Train.zip", published_nmnist.files["/NMNIST/train.zip"])
    assert "Train.zip: SHA-256 matches" in command("verify", "NMNIST", "--root", memory)[1]
    assert f"23 samples in {memory}/NMNIST" in command("prepare", "NMNIST", "--root", memory)[1]
    assert "23 samples" in command("prepare", "NMNIST", "--root", memory, "--local", tmp_path / "scratch")[1]
    assert (tmp_path / "scratch/NMNIST/Train.zip").exists() and not published_nmnist.requests
    assert command("show", "NMNIST", "--root", memory, "-o", tmp_path / "a.png")[0] is None
    assert "is a URL" in command("prepare", "NMNIST", "--root", memory, "--local", memory)[0]
    assert "is a URL" in command("cache", "list", memory)[0]


def test_show_rectifies_for_flow_unless_an_option_says_otherwise(command, tmp_path):
    for name, data in long_datasets.dsec(authors_layout=True).extracted.items():
        write(tmp_path / "DSEC/train" / name, data)
    show = "show", "DSEC", "--root", tmp_path, "--target", "flow", "-o", tmp_path / "a.png"
    with warnings.catch_warnings(action="always"):
        assert command(*show, "--option", "rectfy=true")[0] is None and "ignored: rectfy." in command.said
        for flags, rectify in ([], True), (["--option", "rectify=false"], False):
            error, output = command(*show, *flags)
            events, _ = datasets.DSEC(tmp_path, targets="flow", rectify=rectify, download=False)[0]
            assert (error, command.said) == (None, "")
            assert output.startswith(f"Drew {len(events):,} events")


def test_help_and_usage_errors(command):
    assert "--root" in command("prepare", "--help")[1]
    assert command("prepare")[0] == 2


def test_output_in_a_windows_code_page_escapes_what_it_cannot_show(command, dataset, tmp_path, monkeypatch):
    dataset.cache(tmp_path / "é数")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
        assert command("cache", "list", tmp_path)[0] is None
    assert b"\xe9\\u6570" in output.buffer.getvalue()
