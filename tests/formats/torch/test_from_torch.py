"""What an imported module is like, what can be done with it, and what is refused."""

import math
import random
import subprocess
import sys
from collections import namedtuple
from copy import deepcopy
from functools import cache

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import nbnn
from nbnn import layers as L
from tests.formats.torch.comparing import Wired, assert_imports, ids, normal, prediction_errors, shaken


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.unused, self.head = nn.Embedding(20, 6), nn.Linear(2, 2), nn.Linear(6, 3)
        self.body = nn.Sequential(nn.Conv1d(6, 6, 3, padding=1), nn.BatchNorm1d(6), nn.ReLU(), nn.Conv1d(6, 6, 1))
        self.again = self.embedding
        self.register_buffer("order", torch.arange(6).flip(0))

    def forward(self, tokens, mask):
        x = self.body(self.embedding(tokens)[..., self.order].transpose(1, 2)) * mask[:, None]
        return {"logits": self.head(x.sum(2) / mask.sum(1, keepdim=True))}


def words(rows, steps=5):
    return {"tokens": ids(rows, steps, seed=rows), "mask": (torch.arange(steps) < ids(rows, 1, limit=steps) + 1).long()}


@cache
def _tagger():
    torch.manual_seed(0)
    module = shaken(Tagger())
    return module, nbnn.from_torch(module, words(2))


@pytest.fixture
def tagger():
    module, model = _tagger()
    return deepcopy(module), model.clone()


def linear(function, **parts):
    """`function(self, x)` on the result of a linear layer."""
    return Wired(lambda self, x: function(self, self.fc(x)), fc=nn.Linear(3, 3), **parts)


def test_modules_become_built_in_layers_under_their_own_names(tagger):
    _, model = tagger

    kinds = [type(model[name]) for name in ("embedding", "body.0", "body.1", "body.2", "head")]

    assert kinds == [L.Embedding, L.Conv1D, L.BatchNormalization, L.ReLU, L.Dense]
    assert (model.input_names, model.output_names) == (["tokens", "mask"], ["logits"])
    assert [x.shape for x in model.inputs] == [(None, None)] * 2


def test_ten_steps_on_a_dataset_of_dicts_go_back_into_the_module(tagger):
    module, model = tagger
    batch = words(40) | {"labels": ids(40, limit=3)}
    rows = [{name: x[row].tolist() for name, x in batch.items()} for row in range(40)]
    dataset = torch.utils.data.Subset(rows, range(40))
    optimizer = torch.optim.AdamW(module.parameters(), 0.01, weight_decay=0.1)
    for step, start in enumerate(range(0, 40, 4), 1):
        optimizer.param_groups[0]["eps"] = 1e-3 / (1 - 0.999**step) ** 0.5  # nbnn adds it where Keras does.
        tokens, mask, labels = (x[start : start + 4] for x in batch.values())
        optimizer.zero_grad()
        F.cross_entropy(module(tokens, mask)["logits"], labels).backward()
        optimizer.step()

    ours = nbnn.optimizers.AdamW(0.01, epsilon=1e-3, weight_decay=0.1)
    model.fit(dataset, loss="cross_entropy", optimizer=ours, batch_size=4, shuffle=False)
    trained = Tagger()
    trained.load_state_dict(model.state_dict())

    torch.testing.assert_close(trained.state_dict(), module.state_dict(), atol=1e-5, rtol=1e-4)
    with torch.no_grad():
        expected = module.eval()(batch["tokens"], batch["mask"])["logits"]
    for given in (dataset, DataLoader(torch.utils.data.StackDataset(**batch), 16), words(40)):
        assert_allclose(model.predict(given), expected, atol=1e-4)


def test_a_dataset_is_shuffled_by_the_seed():
    dataset = TensorDataset(normal(12, 3), normal(12, 1))

    def losses(**settings):
        model = nbnn.Sequential([nbnn.Input((3,)), L.Dense(1)], seed=0, device="reference")
        run = model.fit(dataset, loss="mse", optimizer=nbnn.optimizers.SGD(0.0), batch_size=4, epochs=2, **settings)
        return list(run.wait().history["step_loss"])

    first, in_order = losses(seed=1), losses(shuffle=False)

    assert first == losses(seed=1) != losses(seed=2)
    assert first[:3] != first[3:]
    assert in_order[:3] == in_order[3:]


def test_examples_of_several_lengths_are_refused(tagger):
    dataset = torch.utils.data.Subset([{"tokens": [1] * n, "mask": [1] * n} for n in (2, 3)], range(2))

    with pytest.raises(nbnn.DataError, match="collate_fn"):
        tagger[1].predict(dataset)


def test_a_saved_model_opens_without_pytorch_and_keeps_its_state_dict(tagger, tmp_path):
    module, model = tagger
    model.save(path := tmp_path / "tagger.nbnn")
    code = f"""
import sys, numpy as np
sys.modules["torch"] = None
import nbnn
print(nbnn.load({str(path)!r}).predict([np.arange(9)[None], np.ones((1, 9), int)]).tolist())
"""

    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout

    expected = module.eval()(torch.arange(9)[None], torch.ones(1, 9))["logits"].detach()
    assert_allclose(eval(printed), expected, atol=1e-5)
    torch.testing.assert_close(nbnn.load(path).state_dict(), dict(module.state_dict()), atol=0, rtol=0)


def test_it_exports_to_onnx_with_free_sizes(tagger, tmp_path):
    module, model = tagger
    model.export_onnx(path := tmp_path / "tagger.onnx")

    (scores,) = onnxruntime.InferenceSession(path).run(None, model.encode(words(3, 8)))

    assert_allclose(scores, module.eval()(**words(3, 8))["logits"].detach(), atol=1e-5)


def test_a_submodule_is_frozen_and_takes_a_new_head(tagger):
    module, model = tagger
    model["body"].trainable = False
    pooled = L.GlobalAveragePooling1D()(model["body"].output)
    other = nbnn.Model(model.inputs[0], L.Dense(2, name="new")(pooled), seed=0)

    other.fit(ids(8, 5), np.arange(8) % 2, loss="cross_entropy")

    before, after = module.state_dict(), other.state_dict()
    assert [name for name in before if name in after and not torch.equal(before[name], after[name])] == [
        "embedding.weight"
    ]
    assert after["new.weight"].shape == (2, 6)


def test_it_takes_the_modules_state_dict_again(tagger):
    module, model = shaken(Tagger()), tagger[1]

    model.set_params(module.state_dict())

    assert max(prediction_errors(model, module, words(3))) < 1e-5


def test_a_config_and_a_reset_keep_the_buffers_that_are_not_learned(tagger):
    module, model = tagger
    rebuilt = nbnn.from_config(model.to_config())

    model.reset()

    for each in (model, rebuilt):
        assert torch.equal(each.state_dict()["order"], module.order)
        assert not torch.equal(each.state_dict()["head.weight"], module.head.weight)


def test_ids_out_of_range_are_refused(tagger):
    with pytest.raises(nbnn.DataError, match="20"):
        tagger[1].predict({"tokens": [[1, 20]], "mask": [[1, 1]]})


def test_the_module_is_left_as_it_was():
    def forward(self, x):
        self.seen.append(x)
        self.latest = x
        return self.norm(x)

    module = linear(forward, norm=nn.BatchNorm1d(3), seen=[]).double()
    module.norm.eval()
    before, memory, draws = deepcopy(module.state_dict()), module.fc.weight.data_ptr(), torch.get_rng_state()

    nbnn.from_torch(module, np.zeros((1, 3)), device="reference")

    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    assert (module.training, module.norm.training, module.seen, hasattr(module, "latest")) == (True, False, [], False)
    assert module.fc.weight.data_ptr() == memory
    assert torch.equal(torch.get_rng_state(), draws)


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_dropout_and_stochastic_depth_follow_nbnns_mode(mode):
    def forward(self, x):
        x = x * 0 + 1
        kept = x.new_empty(x.shape[0], 1).bernoulli_(0.75) / 0.75 if self.training else 1
        return self.dropout(x), x * kept

    module = getattr(linear(forward, dropout=nn.Dropout(0.25)), mode)()
    model, x = nbnn.from_torch(module, normal(2, 3), device="reference"), normal(2000, 3).numpy()

    in_training = nbnn.Model(given := nbnn.Input((3,)), model(given, training=True), seed=0).predict(x)

    assert all((y == 1).all() for y in model.predict(x))
    for y in in_training:
        assert_allclose(np.unique(y), [0, 4 / 3])
        assert (y == 0).mean() == pytest.approx(0.25, abs=0.03)


def test_a_module_that_samples_in_inference_goes_on_sampling():
    module = linear(lambda self, x: F.dropout(x * 0 + 1, 0.5) * 0 + 3 + 2 * torch.randn_like(x))

    y = nbnn.from_torch(module, normal(2, 3), device="reference").predict(normal(3000, 3).numpy())

    assert (y.mean(), y.std()) == pytest.approx((3, 2), abs=0.1)


def test_arguments_and_results_may_be_nested():
    pair = namedtuple("Pair", "scaled state")

    def forward(self, x, state, factor):
        y, (hidden, _) = self.lstm(x, state)
        return pair(y * factor, {"hidden": hidden, "note": "text"})

    module = Wired(forward, lstm=nn.LSTM(3, 4, batch_first=True))
    x, state = normal(3, 6, 3), (normal(1, 3, 4), normal(1, 3, 4, seed=1))

    model = nbnn.from_torch(module, (normal(2, 5, 3), tuple(each[:, :2] for each in state), 2.0), device="reference")

    assert model.output_names == ["scaled", "state_hidden"]
    assert_allclose(model.predict([x, *state])[0], module(x, state, 2.0).scaled.detach(), atol=1e-5)


def test_outputs_that_exist_in_training_only_are_left_out(caplog):
    module = linear(lambda self, x: (x.tanh(), self.aux(x)) if self.training else x.tanh(), aux=nn.Linear(3, 2))

    model = nbnn.from_torch(module, normal(2, 3), device="reference")

    assert len(model.outputs) == 1
    assert "training only" in caplog.text
    assert model.state_dict().keys() == module.state_dict().keys()


def test_a_module_that_takes_time_first_predicts_but_does_not_fit():
    module = Wired(lambda self, x: self.gru(x)[0], gru=nn.GRU(3, 2))

    model = assert_imports(module, normal(5, 2, 3), normal(70, 3, 3))

    with pytest.raises(nbnn.ShapeError, match="time"):
        model.fit(normal(8, 3, 3), normal(8, 3, 2), loss="mse")


@pytest.mark.parametrize(("limit", "refused"), [(6, 9), (1, 1)])
def test_a_size_at_which_the_module_takes_another_path_is_refused(limit, refused):
    module = linear(lambda self, x: x.sin() if x.shape[1] > limit else x.cos())

    model = assert_imports(module, normal(2, 4, 3), normal(1, 5, 3))

    with pytest.raises(nbnn.ShapeError, match=r"input1.shape\[1\] .* \(line \d+ of test_from_torch.py\)"):
        model.predict(normal(2, refused, 3))


def test_sizes_whose_formulas_grow_without_end_are_fixed():
    def forward(self, x):
        for _ in range(6):
            missing = max((math.ceil(x.size(2) / 2) - 1) * 2 + 3 - x.size(2), 0)
            x = self.conv(F.pad(x, (missing // 2, missing - missing // 2)))
        return x

    model = assert_imports(Wired(forward, conv=nn.Conv1d(2, 2, 3, 2)), normal(2, 2, 200), normal(3, 2, 200))

    assert model.input.shape == (None, 2, 200)


def test_all_unknown_operators_are_listed_with_their_modules():
    parts = {"first": Wired(lambda _, x: x.lgamma()), "second": Wired(lambda _, x: torch.fft.rfft(x).abs())}
    module = linear(lambda self, x: self.second(self.first(x))[x[:, 0] > 0], **parts)

    with pytest.raises(nbnn.FormatError) as caught:
        nbnn.from_torch(module, normal(4, 3))

    assert all(each in str(caught.value) for each in ('"first"', "lgamma", '"second.fft_rfft"', "depends on data"))
    assert "lgamma" in caught.value.model.to_graphviz().source


def branching(self, x):
    if x.sum() > 0:
        return x
    return -x


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, dy: -dy)


def remembering(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    return x * self.calls


def clipping(self, x):
    self.fc.weight.data.clamp_(-0.1, 0.1)
    return x


def binarizing(self, x):
    self.fc.weight.data = self.fc.weight.data.sign()
    return x


def warming_up(self, x):
    self.steps = getattr(self, "steps", 0) + self.training
    return x * self.steps


def switching_late(self, x):
    self.steps = getattr(self, "steps", 0) + self.training
    return -x if self.steps > 1000 else x


def centring(self, x):
    if self.training:
        self.centre = x.detach().mean(0)
    return x - getattr(self, "centre", 0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branching, r"branches on data(.|\n)*if x.sum\(\) > 0"),
        (lambda self, x: x + 0.01 * torch.compiler.is_exporting(), r"for inputs of \(2, 3\).*differs"),
        (lambda self, x: x * (1 if torch.compiler.is_exporting() else x.shape[0] - 1), r"inputs of \(3, 3\).*differs"),
        (remembering, "earlier calls in training, which change calls"),
        (lambda self, x: x if self.training else remembering(self, x), "differs"),
        (lambda self, x: x if self.training and random.random() < 0.1 else -x, "in training.*random numbers"),
        (lambda self, x: Reversed.apply(x), "gradient of Reversed"),
        (clipping, 'changes the parameter "fc.weight"'),
        (binarizing, 'changes the parameter "fc.weight"'),
        (warming_up, "earlier calls in training, which change steps"),
        (switching_late, "earlier calls in training, which change steps"),
        (centring, "earlier calls in training, which change centre"),
    ],
)
def test_what_would_be_wrong_is_refused(function, message):
    module = linear(function)
    before = deepcopy(module.state_dict())

    with pytest.raises(nbnn.FormatError, match=message):
        nbnn.from_torch(module, normal(2, 3), device="reference")

    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)


def test_a_tensor_that_training_changes_must_be_a_buffer_and_is_left_as_it_was():
    module = linear(lambda self, x: x + self.total.add_(self.training), total=torch.zeros(1))

    with pytest.raises(nbnn.FormatError, match="which change total"):
        nbnn.from_torch(module, normal(2, 3))

    assert module.total == 0


def test_a_hook_on_a_parameter_is_refused_only_if_it_changes_the_gradient():
    module = nn.Linear(3, 2)
    module.bias.register_hook(lambda _: None)
    nbnn.from_torch(module, normal(2, 3), device="reference")
    module.weight.register_hook(torch.tril)

    with pytest.raises(nbnn.FormatError, match='a hook changes the gradient of "weight"'):
        nbnn.from_torch(module, normal(2, 3))


def test_a_parameter_that_is_a_view_of_another_is_refused():
    module = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 3))
    module[1].weight = nn.Parameter(module[0].weight.T)

    with pytest.raises(nbnn.FormatError, match=r'"1.weight" is a view of "0.weight"'):
        nbnn.from_torch(module, normal(2, 3))


def test_statistics_that_are_read_after_their_norm_are_refused():
    module = Wired(lambda self, x: self.norm(x) + self.norm.running_mean, norm=nn.BatchNorm1d(3))

    with pytest.raises(nbnn.FormatError, match=r'reads "norm.running_mean" after'):
        nbnn.from_torch(module, normal(2, 3))


def test_a_frozen_teacher_follows_its_student_as_in_pytorch():
    def forward(self, x):
        if self.training:
            self.teacher.weight.data.lerp_(self.student.weight.data, 0.5)
        return self.student(x) - 2 * self.teacher(x)

    module = Wired(forward, student=nn.Linear(3, 2), teacher=nn.Linear(3, 2).requires_grad_(False))
    x, y, optimizer = normal(4, 3), normal(4, 2), torch.optim.SGD(module.parameters(), 0.1)
    model = nbnn.from_torch(module, x)

    model.fit(x, y, loss="mse", optimizer=nbnn.optimizers.SGD(0.1), epochs=3)

    for _ in range(3):
        optimizer.zero_grad()
        F.mse_loss(module(x), y).backward()
        optimizer.step()
    torch.testing.assert_close(model.state_dict(), dict(module.state_dict()))


@pytest.mark.parametrize(
    "as_map",
    [
        lambda scores: scores.permute(0, 3, 1, 2),
        lambda scores: F.interpolate(scores.flatten(1, 2).mT.unflatten(2, (3, 3)), scale_factor=1.0),
    ],
)
def test_a_map_of_scores_has_its_classes_first_after_a_linear_head(as_map):
    module = Wired(lambda self, x: as_map(self.fc(x.permute(0, 2, 3, 1))), fc=nn.Linear(2, 3))
    x, labels = normal(4, 2, 3, 3), ids(4, 3, 3, limit=3)

    scores = nbnn.from_torch(module, x).evaluate(x, labels, loss="cross_entropy")

    assert scores["loss"] == pytest.approx(F.cross_entropy(module(x), labels).item(), rel=1e-5)


@pytest.mark.parametrize("is_turned_back", [True, False])
def test_the_classes_of_a_sequence_are_on_the_axis_of_its_linear_head(is_turned_back):
    def scores(self, x):
        by_step = self.head(self.mix(x).transpose(1, 2))
        return by_step.transpose(1, 2) if is_turned_back else by_step

    module = Wired(scores, mix=nn.Linear(3, 3), head=nn.Linear(3, 3))
    x, labels = normal(4, 3, 3), ids(4, 3, limit=3)

    found = nbnn.from_torch(module, x).evaluate(x, labels, loss="cross_entropy")

    expected = F.cross_entropy(module(x) if is_turned_back else module(x).mT, labels)
    assert found["loss"] == pytest.approx(expected.item(), rel=1e-5)


def test_scores_that_are_resized_from_a_free_size_train():
    module = nn.Sequential(nn.Conv2d(2, 3, 1), nn.Upsample(3, mode="bilinear"))
    x, labels = normal(4, 2, 2, 2), ids(4, 3, 3, limit=3)

    run = nbnn.from_torch(module, x).fit(x, labels, loss="cross_entropy", steps=1).wait()

    assert run.history["step_loss"][0] == pytest.approx(F.cross_entropy(module(x), labels).item(), rel=1e-5)


def test_an_export_whose_slices_end_at_free_sizes_opens_again(tmp_path):
    module, x = nn.Unfold(2, stride=3), normal(3, 2, 11, 10)
    nbnn.from_torch(module, normal(2, 2, 9, 8)).export_onnx(tmp_path / "patches.onnx")

    assert_allclose(nbnn.load(tmp_path / "patches.onnx").predict(x), module(x))


@pytest.mark.parametrize(
    ("module", "example", "error", "message"),
    [
        ({}, normal(2, 3), TypeError, "torch.nn.Module"),
        (nn.LazyLinear(2), normal(2, 3), nbnn.FormatError, "no values yet"),
        (nn.Linear(3, 2, device="meta"), normal(2, 3), nbnn.FormatError, "no values yet"),
        (nn.Linear(3, 2), (2, 3), nbnn.DataError, "needs an example"),
        (nn.Linear(3, 2), normal(2, 4), nbnn.DataError, "Linear fails on the example"),
        (nn.Embedding(3, 2), {"input": [[1], [1, 2]]}, nbnn.DataError, "padding=True"),
    ],
)
def test_bad_arguments_are_named(module, example, error, message):
    with pytest.raises(error, match=message):
        nbnn.from_torch(module, example)
