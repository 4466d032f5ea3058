from fixtures.server import reply
from tonicdp import datasets


def test_list_and_info(command):
    error, listing = command("list")
    assert (error, [line.split()[0] for line in listing.splitlines()]) == (None, datasets.names())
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


def test_check_links(command, published_nmnist):
    assert command("check-links", "NMNIST") == (None, f"ok      NMNIST {published_nmnist.url}/NMNIST/train.zip\n")
    published_nmnist.script = [reply(202)]
    error, output = command("check-links", "NMNIST")
    assert "1 of the addresses" in error and "FAILED" in output and "202" in output
