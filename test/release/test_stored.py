"""What a release stored is used as it is by every later one. `record.py` says where the pins come from."""

from pathlib import Path

import pytest

from fixtures.events import assert_same
from release import file_cases, order_cases, portable_cases
from release.disk import ROOT, file_states, fixed_folder, needs_a_fixed_path, place
from release.pinning import digest, pinned
from tonicdp import io, transforms

FILES = pinned("files")
RECORDINGS = pinned("recordings")
CHECKPOINTS = pinned("checkpoints")
ORDERS = pinned("orders")
SAVED = pinned("saved")
RESHAPED = pinned("reshaped")
CHAINS = pinned("chains")
#: What has to be made again, as it may hold a result that was corrected since.
REBUILT = {("0.1.0", "recording_index_of_evt3"): "0.2.0 corrected the decoder"}
#: The files of the releases whose keys were no hashes of pickles.
EARLY_FILES = [(release, name) for release, name in FILES if release in ("0.1.0", "0.2.0")]
#: Their caches without `key=` or `copies=`. Building them again loses nothing.
PLAIN_CACHES = [
    (release, name) for release, name in EARLY_FILES if name.startswith("cache_of") and "copies" not in name
]
COPIES_WITHOUT_A_KEY = [(release, name) for release, name in EARLY_FILES if name == "cache_of_copies"]


@needs_a_fixed_path
@pytest.mark.parametrize(("release", "name"), [case for case in FILES if case not in COPIES_WITHOUT_A_KEY])
def test_stored_files_are_used_as_they_are_unless_they_have_to_be_made_again(release, name):
    with fixed_folder():
        use = file_cases.FILES[name]()
        place(f"{release}/{name}")
        before = file_states()
        assert digest(use()) == FILES[release, name]
        assert (file_states() != before) == ((release, name) in [*REBUILT, *PLAIN_CACHES])


@needs_a_fixed_path
@pytest.mark.parametrize(("release", "name"), COPIES_WITHOUT_A_KEY)
def test_stored_copies_are_used_as_they_are_by_the_first_chain_that_resembles_them(release, name, monkeypatch):
    with fixed_folder():
        use = file_cases.FILES[name]()
        place(f"{release}/{name}")
        before = file_states()
        with pytest.warns(UserWarning, match="stored by an earlier release"):
            assert digest(use()) == FILES[release, name]
        after = file_states()
        assert before.items() <= after.items()
        assert [Path(added).name for added in after.keys() - before.keys()] == ["adopted-by"]

        assert digest(use()) == FILES[release, name]
        assert file_states() == after

        monkeypatch.setattr(transforms.DropEvent, "version", 99)  # A change that the chain's text does not show.
        assert digest(use()) != FILES[release, name]
        assert len(list(ROOT.glob("caches/tonicdp-cache-*"))) == 2


@needs_a_fixed_path
@pytest.mark.parametrize(("release", "format"), RECORDINGS)
def test_a_written_recording_gives_the_events_that_were_written(release, format):
    events = file_cases.written_events()
    size = RECORDINGS[release, format]["sensor_size"]
    with fixed_folder():
        place(f"{release}/written_{format}")
        path = ROOT / file_cases.WRITTEN[format]
        assert_same(io.read_events(path), events)
        recording = io.open_recording(path)
        assert_same(recording.between(1000, 4000), events[(events["t"] >= 1000) & (events["t"] < 4000)])
        assert recording.sensor_size == (size and tuple(size))


@pytest.mark.parametrize(("release", "name"), CHECKPOINTS)
def test_a_checkpoint_resumes_with_the_same_samples(release, name):
    pin = CHECKPOINTS[release, name]
    assert order_cases.resumed(name.partition(":")[0], pin["state"]) == pin["then"]


@pytest.mark.parametrize(("release", "name"), ORDERS)
def test_epochs_bags_and_ungrouped_splits_keep_their_order(release, name):
    assert order_cases.ORDERS[name]() == ORDERS[release, name]


@needs_a_fixed_path
@pytest.mark.parametrize(("release", "name"), SAVED)
def test_a_saved_folder_gives_the_samples_and_facts_of_the_pipe_that_was_saved(release, name):
    with fixed_folder():
        place(f"{release}/{name}")
        assert portable_cases.saved_contents(ROOT / "saved") == SAVED[release, name]


@pytest.mark.parametrize(("release", "shape"), RESHAPED)
def test_a_checkpoint_from_after_a_change_of_ranks_resumes_with_the_same_samples(release, shape):
    pin = RESHAPED[release, shape]
    assert portable_cases.resumed_in(shape, pin["state"]) == pin["then"]


@pytest.mark.parametrize(("release", "name"), CHAINS)
def test_a_stored_chain_gives_the_result_of_the_chain_that_was_stored(release, name):
    pin = CHAINS[release, name]
    assert portable_cases.result_of(transforms.from_dict(pin["data"])) == pin["result"]
