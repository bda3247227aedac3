"""The code of runs, forms and resumes, pasted into the notebook that they came from."""

import pytest
from numpy.testing import assert_equal

import nbnn
from nbnn.offers.code import offered
from nbnn.training.run import autosave
from nbnn.views.relay.resume_code import resume_code
from nbnn.views.run import commands

FIT = 'loss="cross_entropy", epochs=2, batch_size=8'
OWN = "def squared(true, predicted):\n    return nbnn.ops.mean(predicted**2, axis=-1)\n"
CALLS = {
    "expressions": f"first = net.fit(inputs[:30] / 16, y=labels[:30], {FIT})",
    "validation": f"first = net.fit(inputs[:30], labels[:30], validation_data=(inputs[30:], labels[30:]), {FIT})",
    "weights": f"first = net.fit(inputs, labels, sample_weight=1 + labels / 2, {FIT})",
    "own metric": f"{OWN}first = net.fit(inputs, labels, metrics=['accuracy', squared], {FIT})",
    "locals": f"def f(model, x, y, n):\n    return model.fit(x[:n], y[:n], {FIT})\nfirst = f(net, inputs, labels, 20)",
    "unpacked": f"data = {{'train': (inputs * 2, labels)}}\nfirst = net.fit(*data['train'], {FIT})",
    "through the class": f"first = nbnn.Sequential.fit(net, inputs, labels, {FIT})",
    "renamed since": f"first = net.fit(inputs + 1, labels, {FIT})\nold, inputs = inputs, x",
    "in a list": f"nets = [net]\ndel net\nfirst = nets[0].fit(inputs, labels, {FIT})",
}


@pytest.mark.parametrize("case", CALLS)
def test_the_code_of_a_run_repeats_it(notebook, case):
    notebook.run(CALLS[case])
    first = notebook["first"].wait()

    notebook.run(first.to_code())

    assert notebook["first"] is not first
    assert notebook["first"].model is first.model
    assert_equal(dict(notebook["first"].history), dict(first.history))
    notebook.assert_decoys_are_untouched()


def test_the_code_of_a_run_has_the_users_own_expressions(notebook):
    notebook.run(CALLS["expressions"])

    assert "first = net.fit(\n    inputs[:30] / 16,\n    labels[:30],\n" in notebook["first"].wait().to_code()


@pytest.mark.parametrize("change", ["inputs = inputs + 1", "inputs /= 255", "del inputs", "random.shuffle(labels)"])
def test_data_that_has_changed_since_is_a_placeholder_and_no_line_runs(notebook, change):
    notebook.run(f"{CALLS['expressions']}\nfirst.wait()\n{change}")
    trained = notebook["net"].get_params()

    assert isinstance(notebook.error_of(notebook["first"].to_code()), SyntaxError)
    assert_equal(notebook["net"].get_params(), trained)


@pytest.mark.parametrize(
    "later", ["subject = first.fork(3, learning_rate=0.5)", f"subject = first\nnet.fit(x, y, {FIT})"]
)
def test_code_that_would_cost_the_model_its_weights_trains_a_copy(notebook, later):
    notebook.run(f"{CALLS['expressions']}.wait()\n{later}")
    subject, trained = notebook["subject"].wait(), notebook["net"].get_params()

    notebook.run(subject.to_code())

    assert_equal(notebook["run_2"].model.get_params(), subject.snapshot().get_params())
    assert_equal(notebook["net"].get_params(), trained)
    notebook.assert_decoys_are_untouched()


@pytest.mark.parametrize("weights", ["fresh", "present", "earlier"])
def test_the_call_of_a_form_does_what_start_does(notebook, weights):
    notebook.run(f"net.fit(x, y, {FIT}).wait()")
    notebook.run("form = net.trainer(inputs[:30] / 16, labels[:30], sample_weight=labels[:30] + 1)")
    form = notebook["form"]
    form.start(form.fields | {"weights": "fresh", "epochs": "1"}).wait()
    fields, before = form.fields | {"weights": weights, "optimizer": "sgd"}, form.model.get_params()

    notebook.run(code := form.code_for(fields))
    pasted = notebook["net"].get_params()
    form.model.set_params(before)
    form.start(fields)

    assert "inputs[:30] / 16, labels[:30]" in code
    assert_equal(form.model.get_params(), pasted)
    notebook.assert_decoys_are_untouched()


def test_an_attribute_that_was_given_other_data_is_a_placeholder(notebook):
    notebook.run(f"class Data: ...\ndata = Data()\ndata.x = inputs + 1\nfirst = net.fit(data.x, labels, {FIT}).wait()")
    assert "    data.x,\n" in notebook["first"].to_code()

    notebook.run("data.x = inputs + 2")

    assert "<x: what data.x was>" in notebook["first"].to_code()


def test_a_frame_that_was_scaled_in_place_is_a_placeholder(notebook):
    notebook.run("import pandas as pd\nframe = pd.DataFrame(inputs, columns=list('abcd')).assign(kind=labels)")
    notebook.run(f"first = net.fit(frame.drop(columns='kind'), frame.kind, {FIT}).wait()")
    assert "frame.drop(columns='kind'),\n    frame.kind," in notebook["first"].to_code()

    notebook.run("frame['a'] /= 2")

    assert isinstance(notebook.error_of(notebook["first"].to_code()), SyntaxError)


def test_the_hint_for_a_fork_names_that_fork(notebook):
    notebook.run("run.fork(1)\nform = net.trainer(inputs, labels)")
    run = notebook["form"].start(notebook["form"].fields).wait()

    hint = commands.perform({"kind": "fork", "step": "2", "settings": {}}, run)["message"]

    assert hint.endswith(" form.run.forks[0].")
    run.forks[0].wait()


@pytest.mark.parametrize("case", ["expressions", "validation", "weights", "own metric", "in a list"])
def test_the_code_to_resume_puts_the_trained_model_where_the_fresh_one_was(notebook, case, tmp_path, monkeypatch):
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path)
    notebook.run(CALLS[case].replace("epochs=2", "epochs=2, callbacks=[lambda run: None]"))
    first = notebook["first"].wait()
    first.join()
    code, trained = resume_code(first, first.saved_to), first.model.get_params()
    first.model.reset()

    notebook.run(code)

    assert_equal((notebook["nets"][0] if case == "in a list" else notebook["net"]).get_params(), trained)
    assert notebook["first"] is not first
    notebook["first"].join()
    notebook.assert_decoys_are_untouched()


def test_modules_are_imported_where_the_notebook_has_them_under_no_name(notebook):
    notebook.run("L = nbnn = 'mine'")

    notebook.run(offered("made = L.Dense(2), nbnn.optimizers.SGD(1)"))

    assert [type(each).__name__ for each in notebook["made"]] == ["Dense", "SGD"]
    assert notebook["nbnn"] == "mine"


def test_a_script_gets_the_template():
    assert offered("run.stop()", run=object()) == "run.stop()"
