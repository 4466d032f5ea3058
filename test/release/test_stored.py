"""What a release stored is used as it is by every later one. `record.py` says where the pins come from."""

import pytest

from fixtures.events import assert_same
from release import file_cases, order_cases
from release.disk import ROOT, file_states, fixed_folder, needs_a_fixed_path, place
from release.pinning import digest, pinned
from tonicdp import io

FILES = pinned("files")
RECORDINGS = pinned("recordings")
CHECKPOINTS = pinned("checkpoints")
ORDERS = pinned("orders")
#: What has to be made again, as it may hold a result that was corrected since.
REBUILT = {("0.1.0", "recording_index_of_evt3"): "0.2.0 corrected the decoder"}


@needs_a_fixed_path
@pytest.mark.parametrize(("release", "name"), FILES)
def test_stored_files_are_used_as_they_are_unless_a_result_was_corrected(release, name):
    with fixed_folder():
        use = file_cases.FILES[name]()
        place(f"{release}/{name}")
        before = file_states()
        assert digest(use()) == FILES[release, name]
        assert (file_states() != before) == ((release, name) in REBUILT)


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
