"""What a Keras user calls in the first minutes. Each works as it does there, or shows the line to write."""

from collections.abc import Mapping
from typing import Any, NoReturn

from nbnn.api.runnable import Runnable
from nbnn.network.layer import Layer
from nbnn.network.measures import Measures
from nbnn.training.own_step.step import checked_optimizers
from nbnn.training.run.callbacks import Rule
from nbnn.trees import leaves

_OURS = {
    "optimizer": "nbnn.optimizers.Adam(1e-3)",
    "loss": '"sparse_categorical_crossentropy", or one of nbnn.losses',
    "metrics": '["accuracy", "auc"]',
    "callbacks": "[nbnn.callbacks.EarlyStopping(patience=3)], or functions of the run",
}


class _Default(str):
    """Told by its identity from the same text that a user has given."""


ADAM: str = _Default("adam")


class _Instead:
    """An attribute that only Keras has."""

    def __init__(self, line: str) -> None:
        self._line = line

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: object, owner: object = None) -> Any:
        return self if model is None else self._refuse()

    def _refuse(self) -> NoReturn:
        raise AttributeError(f"A model of nbnn has no {self._name}. Write {self._line}.")


class KerasHabits(Runnable):
    save_weights = _Instead('model.save_params("weights.safetensors")')
    load_weights = _Instead('model.load_params("weights.safetensors")')
    weights = _Instead("model.get_weights(), or model.get_params() for them by name")
    trainable_weights = _Instead("model.summary(), which counts them, or model.get_params()")
    train_on_batch = _Instead("model.fit(batches, steps=...), with any iterable of (x, y)")
    test_on_batch = _Instead("model.evaluate(x, y)")
    predict_on_batch = _Instead("model.predict(x)")
    output_shape = _Instead("model.output.shape")
    to_json = _Instead("json.dumps(model.to_config())")
    export = _Instead('model.export_onnx("model.onnx")')

    def _start(self) -> None:
        super()._start()
        self._compiled: tuple[Any, Measures] = ADAM, Measures()

    def compile(
        self, optimizer: Any = ADAM, loss: Any = None, loss_weights: Any = None, metrics: Any = None, **others: Any
    ) -> None:
        """Set what `fit` and `evaluate` use unless they are given others. Each `fit` starts the optimizer afresh."""
        if lacking := others.keys() - {"jit_compile", "run_eagerly", "steps_per_execution"}:
            raise TypeError(
                f"compile takes no {min(lacking)}. Write compile(optimizer, loss, metrics=[...]): "
                "sample weights weigh those metrics too."
            )
        refuse_keras_objects({"optimizer": optimizer, "loss": loss, "metrics": metrics})
        checked_optimizers(optimizer)
        # No copy, since in Keras `exclude_from_weight_decay` may follow `compile`.
        self._compiled = optimizer, Measures(loss, metrics, loss_weights)
        self._measures = self._compiled[1]

    def _with_compiled(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `fit`. A step, or a loss in the place of the compiled one, comes without the compiled metrics."""
        refuse_keras_objects(arguments)
        optimizer, measures = self._compiled
        filled = {"optimizer": optimizer} if arguments["optimizer"] is ADAM else {}
        if (arguments["loss"] is None or measures.loss is None) and arguments["train_step"] is None:
            filled |= {name: value for name, value in measures._asdict().items() if arguments[name] is None}
        if is_verbose(arguments["verbose"]):
            given = arguments["callbacks"]
            filled["callbacks"] = [
                *([given] if callable(given) or isinstance(given, Rule) else given or ()),
                _print_epoch,
            ]
        return {**arguments, **filled}

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """`model[name]`, or `model.layers[index]`."""
        if (name is None) == (index is None):
            raise ValueError("get_layer takes a name or an index.")
        return self.layers[index] if index is not None else self[str(name)]


def refuse_keras_objects(arguments: Mapping[str, Any]) -> None:
    """They compute with Keras's own tensors."""
    for name, line in _OURS.items():
        for _, each in () if isinstance(given := arguments.get(name), str | None) else leaves(given):
            if str(getattr(each, "__module__", "")).partition(".")[0] in ("keras", "tf_keras"):
                title = getattr(each, "__name__", type(each).__name__)
                raise TypeError(f"nbnn cannot run Keras's {title}. Write {name}={line}.")


def refuse_keras_name(path: object) -> None:
    if str(path).endswith((".keras", ".h5")):
        raise ValueError(
            'nbnn writes no file that Keras opens. Write model.save("m.nbnn"). '
            "To go back, keras_model.set_weights(model.get_weights()), and save that."
        )


def is_verbose(verbose: Any) -> bool:
    if verbose not in ("auto", 0, 1, 2):
        raise ValueError(f'verbose must be "auto", 0, 1 or 2, but got {verbose!r}.')
    return verbose in (1, 2)


def figures(measures: Mapping[str, float]) -> str:
    return " - ".join(f"{name}: {value:.4g}" for name, value in measures.items())


def _print_epoch(run: Any) -> None:
    curves = run.curves(run.step)
    latest = {name: values[-1] for name, values in curves.by_epoch.items()}
    print(f"Epoch {len(curves['epoch_step'])}/{run.progress().epochs} - {figures(latest)}")
