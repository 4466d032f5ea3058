import importlib
import json
import pickle

import numpy as np
import pytest
import torch

import tonicdp
from fixtures import torchrun
from tonicdp import EventBatch, Loader
from tonicdp.datasets import SyntheticNMNIST
from tonicdp.transforms import MixUp, ToFrame

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Imported late, so that other tests do not pay for it."""
    pytest.importorskip("lightning"), pytest.importorskip("accelerate")
    monkeypatch.chdir(tmp_path)
    yield importlib.import_module("fixtures.frameworks_job")
    state = importlib.import_module("accelerate.state")
    state.AcceleratorState._reset_state(True), state.GradientState._reset_state()


@pytest.fixture(params=["lightning.pytorch", "pytorch_lightning"])
def library(request, job):
    return importlib.import_module(request.param)


@pytest.fixture
def model(job, library):
    return type("Model", (job.Steps, library.LightningModule), {})()


@pytest.fixture
def trainer(job, library):
    return lambda **options: library.Trainer(accelerator="cpu", num_sanity_val_steps=0, **job.QUIET | options)


def epochs(job, count=2, **arguments):
    loader = Loader(job.numbered(26), 4, shuffle=True, seed=1, **arguments)
    return [y.tolist() for _ in range(count) for _, y in loader]


def check(job, name, reports):
    ranks = len(reports)
    assert [each["train"] for each in reports] == [epochs(job, shard=(rank, ranks)) for rank in range(ranks)]
    for shares in zip(*(each["once"] for each in reports), strict=True):
        assert sorted(index for share in shares for index in share) == list(range(17))
    for report in reports:
        assert report["weight"] == reports[0]["weight"] > 0.1
        if name == "trainer":
            assert report["mean"] == pytest.approx(8)
        if name == "accelerate":
            assert [sorted(each) for each in report["gathered"]] == [list(range(17))] * 10
            assert report["synced"] == 2 * [False, False, True, *[False, False, True] * (ranks == 1), True]


@pytest.mark.parametrize("name", ["trainer", "fabric", "accelerate"])
def test_one_rank_trains_and_evaluates_each_sample_once(job, name):
    check(job, name, [job.RUNS[name](1)])


def test_two_ranks_are_sharded_once_and_evaluate_each_sample_once(job, tmp_path):
    torchrun.run(2, job.__file__, tmp_path)  # There, the frameworks are imported before tonicdp.
    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for name in job.RUNS:
        check(job, name, [each[name] for each in reports])


@pytest.mark.parametrize("order", [{}, {"shuffle": True}, {"sampler": range(25, -1, -1)}])
def test_overfitting_repeats_the_first_batches(job, trainer, model, order):
    trainer(overfit_batches=2, max_epochs=2).fit(model, Loader(job.numbered(26), 2, **order), job.loaders()[1])
    assert model.seen["train"] == [[0, 1], [2, 3]] * 2 and model.seen["val"] == [*range(8)] * 2


def test_a_limited_epoch_is_the_start_of_the_whole_one(job, trainer, model):
    trainer(limit_train_batches=2, limit_val_batches=0.4, max_epochs=2).fit(model, *job.loaders())
    assert model.seen["train"] == epochs(job)[:2] + epochs(job)[7:9] and model.seen["val"] == [*range(8)] * 2


@pytest.mark.parametrize("step", [3, 7, 9, "end of epoch"])
def test_a_checkpoint_resumes_with_the_next_batch(job, library, trainer, model, step):
    when = {"every_n_epochs": 1, "filename": "{step}"} if step == "end of epoch" else {"every_n_train_steps": step}
    saving = library.callbacks.ModelCheckpoint(".", save_top_k=-1, **{"filename": "{step}"} | when)
    trainer(max_epochs=2, callbacks=saving, enable_checkpointing=True).fit(model, job.loaders()[0])
    step, resumed = 7 if step == "end of epoch" else step, type(model)()
    trainer(max_epochs=3).fit(resumed, job.loaders()[0], ckpt_path=f"step={step}.ckpt")
    assert resumed.seen["train"] == epochs(job, 3)[step:]


@pytest.mark.parametrize(("size", "drop_last"), [(3, False), (9, False), (2, True), (9, True)])
def test_a_checkpoint_resumes_with_another_batch_size(job, library, trainer, model, size, drop_last):
    def loader(size):
        return Loader(job.numbered(26), size, shuffle=True, seed=1, drop_last=drop_last)

    def cut(indices):
        batches = [indices[first : first + size] for first in range(0, len(indices), size)]
        return [batch for batch in batches if len(batch) == size or not drop_last]

    saving = library.callbacks.ModelCheckpoint(".", save_top_k=-1, filename="{step}", every_n_train_steps=1)
    stopped = loader(4)
    trainer(max_epochs=1, callbacks=saving, enable_checkpointing=True).fit(model, stopped)
    whole = Loader(job.numbered(26), 26, shuffle=True, seed=1)
    first, second = (y.tolist() for _ in range(2) for _, y in whole)
    for step in 1, 5, len(stopped):
        resumed = type(model)()
        trainer(max_epochs=2).fit(resumed, loader(size), ckpt_path=f"step={step}.ckpt")
        rest = first[4 * step :] if step < len(stopped) else []
        assert resumed.seen["train"] == cut(rest) + cut(second)


@pytest.mark.parametrize("size", [3, 9])
@pytest.mark.parametrize(("interval", "at_epoch_end", "step"), [(3, False, 3), (1.0, False, 7), (1.0, True, 7)])
def test_a_checkpoint_of_a_validation_resumes_with_another_batch_size(
    job, library, trainer, model, size, interval, at_epoch_end, step
):
    saving = library.callbacks.ModelCheckpoint(
        ".", save_top_k=-1, filename="{step}", save_on_train_epoch_end=at_epoch_end
    )
    stopped = trainer(max_epochs=1, val_check_interval=interval, callbacks=saving, enable_checkpointing=True)
    stopped.fit(model, *job.loaders())
    resumed = type(model)()
    loader = Loader(job.numbered(26), size, shuffle=True, seed=1)
    trainer(max_epochs=3).fit(resumed, loader, job.loaders()[1], ckpt_path=f"step={step}.ckpt")
    assert np.concatenate(resumed.seen["train"]).tolist() == np.concatenate(epochs(job, 3)[step:]).tolist()


@pytest.mark.parametrize("skips", [False, True])
def test_accelerate_resumes_with_another_batch_size(job, skips):
    import accelerate

    stopped = job.loaders()[0]
    states = [stopped.state_dict() for _ in stopped]
    accelerator = accelerate.Accelerator(cpu=True)
    loader = accelerator.prepare(Loader(job.numbered(26), 5, shuffle=True))
    loader.load_state_dict(states[1])
    if skips:
        loader = accelerate.skip_first_batches(loader, 2)
    rest = [(y.tolist(), accelerator.gradient_state.end_of_dataloader) for _, y in loader]
    assert [index for batch, _ in rest for index in batch] == np.concatenate(epochs(job, 1)[2:]).tolist()
    assert [is_last for _, is_last in rest] == [False, False, False, True]


@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
def test_events_stay_exact_in_any_precision(library, trainer, model, precision, monkeypatch):
    events = tonicdp.as_events({"x": [1], "y": [2], "t": [2**40 + 1], "p": [1]})
    monkeypatch.setattr(EventBatch, "__iter__", None)  # Walking the events is what makes it slow.
    trainer(precision=precision, max_epochs=1).fit(model, Loader([(events, 0)] * 3, 3))
    assert model.batches[0][0].t.tolist() == [2**40 + 1] * 3
    assert library.utilities.data.extract_batch_size(model.batches[0][0]) == 3


def test_an_ensemble_is_weighed_by_its_samples(job, trainer, model):
    loader = tonicdp.stacked_batch_loader(job.numbered(5), 2, 4, shuffle=False)
    assert trainer().validate(model, loader, verbose=False) == [{"mean": pytest.approx(2)}]


def test_a_data_module_serves_each_stage_and_mixes_only_for_training(trainer, model, tmp_path):
    frames = ToFrame((34, 34, 2), n_time_bins=3)
    loading = {"batch_size": 4, "batch_transform": MixUp(10), "loader_arguments": {"pad_to_multiple": 4}}
    data = tonicdp.DataModule(SyntheticNMNIST, tmp_path, transform=frames, val_fraction=0.5, n_samples=20, **loading)
    (running := trainer(max_epochs=1)).fit(model, datamodule=data)
    running.test(model, data, verbose=False)
    assert [tuple(y.shape) for _, y in model.batches] == [(4, 10), (4, 10), (2, 10)]
    assert model.batches[0][0].shape == data.data_input_shape(4) == (4, 4, 2, 34, 34)
    assert sorted(model.seen["val"]) == list(range(10))
    expected = [label for _, label in data.get_dataset("test")]
    assert model.seen["test"] == torch.cat(running.predict(model, datamodule=data)).tolist() == expected
    running.datamodule.trainer = None
    assert pickle.loads(pickle.dumps(running.datamodule)).get_num_samples("val") == 10


def test_a_data_module_with_no_validation_split_only_trains(trainer, model, tmp_path):
    trainer(max_epochs=1).fit(model, tonicdp.DataModule(SyntheticNMNIST, tmp_path, n_samples=20, batch_size=10))
    assert (len(model.seen["train"]), model.seen["val"]) == (2, [])


def test_torchs_own_loaders_are_still_wrapped_by_the_frameworks(job):
    plain, ours = torch.utils.data.DataLoader(range(4), 2), Loader(range(4), 2)
    for prepare in job.lightning.Fabric(accelerator="cpu").setup_dataloaders, job.Accelerator(cpu=True).prepare:
        theirs, same = prepare(plain, ours)
        assert theirs is not plain and same is ours and ours.device == torch.device("cpu")
        assert [batch.tolist() for batch in theirs] == [[0, 1], [2, 3]]


def test_fabric_resumes_in_mid_epoch(job):
    fabric = job.lightning.Fabric(accelerator="cpu")
    loader, resumed = fabric.setup_dataloaders(job.loaders()[0], job.loaders()[0])
    next(iter(loader))
    fabric.save("state.ckpt", {"loader": loader})
    fabric.load("state.ckpt", {"loader": resumed})
    assert [y.tolist() for _, y in resumed] == epochs(job, 1)[1:]


def test_batches_go_to_the_frameworks_device_unless_that_is_turned_off(job, monkeypatch):
    monkeypatch.setattr(job.Accelerator, "device", torch.device("meta"))
    accelerator = job.Accelerator(cpu=True)
    moved, left = accelerator.prepare(*job.loaders(), device_placement=[True, False])
    assert next(iter(moved))[0].is_meta and next(iter(left))[0].is_cpu
    with pytest.raises(ValueError, match="Leave out device="):
        accelerator.prepare(Loader(range(4), device="cpu"))


@pytest.mark.parametrize(("is_stateful", "skips"), [(True, False), (False, True), (True, True)])
def test_accelerate_resumes_in_mid_epoch(job, tmp_path, is_stateful, skips):
    import accelerate

    def start():
        settings = accelerate.DataLoaderConfiguration(use_stateful_dataloader=is_stateful)
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=settings)
        return accelerator, accelerator.prepare(job.loaders()[0])

    accelerator, loader = start()
    for step, _ in enumerate(loader, 1):
        if step == 3:
            accelerator.save_state(tmp_path / "state")
    accelerator, loader = start()
    accelerator.load_state(tmp_path / "state")
    first = accelerate.skip_first_batches(loader, 3) if skips else loader
    rest = [(y.tolist(), accelerator.gradient_state.end_of_dataloader) for each in (first, loader) for _, y in each]
    assert [batch for batch, _ in rest] == epochs(job)[3:]
    assert np.flatnonzero([is_last for _, is_last in rest]).tolist() == [3, 10]
    assert not accelerator.gradient_state.in_dataloader


@pytest.mark.parametrize("setting", [{"dispatch_batches": True}, {"data_seed": 5}])
def test_a_setting_of_accelerate_that_a_loader_cannot_follow_is_refused(job, setting):
    import accelerate

    with pytest.raises(ValueError, match=next(iter(setting))):
        job.Accelerator(cpu=True, dataloader_config=accelerate.DataLoaderConfiguration(**setting)).prepare(
            Loader(range(4))
        )


@pytest.mark.parametrize("output", ["torch", "numpy"])
def test_gathering_leaves_out_the_rows_that_fill_a_batch(job, output):
    accelerator = importlib.import_module("accelerate").Accelerator(cpu=True)
    loader = accelerator.prepare(Loader([(n, -n) for n in range(5)], 4, pad_last=True, output=output))
    gathered = [accelerator.gather_for_metrics((x, y)) for x, y, _ in loader]
    assert [(x.tolist(), y.tolist()) for x, y in gathered] == [([0, 1, 2, 3], [0, -1, -2, -3]), ([4], [-4])]


@pytest.mark.parametrize("output", ["torch", "numpy"])
def test_logged_values_are_weighed_by_the_real_rows(library, trainer, output):
    class Mean(library.LightningModule):
        def validation_step(self, batch, index):
            numbers, is_real = batch
            self.log("mean", float(numbers[is_real].sum() / is_real.sum()))

    # This rank has 1, 3, 5, 7 and 9, and then a repeat and two rows that fill the batch.
    loader = Loader(range(11), 4, pad_last=True, output=output, shard=(1, 2))
    assert trainer().validate(Mean(), loader, verbose=False) == [{"mean": pytest.approx(5)}]
