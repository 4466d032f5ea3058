PYTHON ?= $(if $(filter Windows_NT,$(OS)),python,python3)
# Only this environment is pinned. `make test TORCH=torch` takes the newest release.
TORCH ?= torch==2.13.0
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

# Between them, these reach every kernel. test/engine/test_limits.py fails if it misses a compiled step.
KERNEL_TESTS := \
	test/engine test/transforms/test_spatial.py test/transforms/test_vision.py test/io/formats/test_cameras.py \
	test/io/test_formats.py test/io/formats/test_aedat4_lz4.py test/io/recordings/test_recordings.py \
	test/io/tables/test_tables.py test/io/tables/test_table_rules.py test/io/recordings/test_triggers.py \
	test/io/formats/test_lab_formats.py test/io/formats/test_ecf.py test/pipes/saved/test_hostile_folders.py \
	test/io/test_writing.py test/datasets/test_nmnist.py test/datasets/custom/test_folder_batches.py \
	test/pipes/test_blending.py test/transforms/test_spike_lists.py test/pipes/cache/test_stored_frames.py \
	test/transforms/test_time_crops.py test/transforms/test_frame_edges.py test/transforms/test_simulating.py \
	test/transforms/test_encoders.py test/transforms/test_sparse_and_masked_frames.py test/live \
	$(foreach name,SHD NImageNet,"test/datasets/test_contract.py::TestOurDatasets::test_what_was_written_is_read[$(name)]")

.PHONY: demo test suite types bounds docs bench

demo: $(VENV)/.base
	$(BIN)/tonicdp demo

test: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) -j 2 suite bounds types

suite: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal

types: $(VENV)/.dev
	$(BIN)/mypy
	$(BIN)/lint-imports

# numba's cache does not tell checked code from unchecked, so this has its own. Most of the time goes on compiling,
# which is quicker with no optimising, and which a second process would only repeat.
bounds: export NUMBA_BOUNDSCHECK = 1
bounds: export NUMBA_OPT = 0
bounds: export NUMBA_CACHE_DIR = $(abspath $(VENV))/bounds-cache
bounds: $(VENV)/.dev
	$(BIN)/pytest -q -p no:cacheprovider -W "ignore:Cannot cache compiled" -k "not compiler_off and not stored_kernel and not a_real_recording_gives" \
		$(KERNEL_TESTS)

docs: $(VENV)/.dev
	$(BIN)/python docs/dataset_table.py
	$(BIN)/python docs/notebook.py
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

# s3fs and moto have to agree on a release of botocore. The pip that comes with Python 3.11 does not find it.
$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv --upgrade-deps $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[plot]"
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[$*]"
	touch $@
