"""Numbers, strings, dictionaries and sequences in Python, and behind coremltools."""

import math
import pickle

import numpy as np
import pytest

import feature_models as models
import milrun
from feature_models import EVERY_KIND, EVERY_VALUE, LARGE_ID, logistic


@pytest.fixture
def load(tmp_path):
    return lambda spec: milrun.Model(models.save(spec, tmp_path))


def test_every_kind_comes_back_as_it_went_in(load):
    model = load(models.identity(EVERY_KIND))
    outputs = model.predict(EVERY_VALUE)
    assert outputs == EVERY_VALUE
    assert [type(value) for value in outputs.values()] == [float, int, str, dict, dict, list, list]
    assert [(feature.kind, feature.dtype, feature.key_dtype) for feature in model.inputs.values()] == [
        ("scalar", "fp64", None),
        ("scalar", "int64", None),
        ("scalar", "string", None),
        ("dictionary", "fp64", "string"),
        ("dictionary", "fp64", "int64"),
        ("sequence", "string", None),
        ("sequence", "int64", None),
    ]


def test_empty_values_and_numpy_forms(load):
    model = load(models.identity(EVERY_KIND))
    empty = {"real": 0.0, "id": 0, "text": "", "counts": {}, "sparse": {}, "words": [], "ids": []}
    assert model.predict(empty) == empty
    given = {
        "real": np.float32(0.5),
        "id": 3.0,
        "text": np.str_("é"),
        "counts": {b"a": np.int8(1)},
        "sparse": {np.uint8(2): True},
        "words": np.array(["x", "yz"]),
        "ids": (np.int32(4),),
    }
    assert list(model.predict(given).values()) == [0.5, 3, "é", {"a": 1}, {2: 1}, ["x", "yz"], [4]]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("real", "1.5", "is the string '1.5'; the model takes a number"),
        ("id", 1.5, "1.5, which int64 cannot hold"),
        ("id", None, "is missing, and the model needs an integer"),
        ("text", 7, "it holds 7, and strings are expected"),
        ("text", math.nan, "is missing, and the model needs a string"),
        ("text", "\ud800", "lone surrogate"),
        ("counts", [{"a": 1}], "is of type list; the model takes a dict"),
        ("counts", {1: 1}, "has the key 1; the model takes keys that are strings"),
        ("counts", {"a": "b"}, "not an array of real numbers"),
        ("sparse", {"1": 1}, "keys that are integers"),
        ("sparse", {2**63: 1}, "a key that int64 cannot hold"),
        ("words", "abc", "is of type str; the model takes a list"),
        ("words", ["a", 1], "it holds 1"),
    ],
)
def test_a_value_of_another_kind_is_refused(load, name, value, message):
    with pytest.raises(milrun.InputError, match=f"input '{name}'.*{message}"):
        load(models.identity(EVERY_KIND)).predict(EVERY_VALUE | {name: value})


def test_a_wrong_name_is_reported_before_its_value(load):
    with pytest.raises(milrun.InputError, match="there is no input 'color'"):
        load(models.fruit()).predict({"color": "red", "weight": 1})


def test_many_rows_give_what_single_rows_do(load):
    model = load(models.fruit())
    assert model.takes_rows
    assert model.classes is None
    one = model.predict({"colour": "red", "weight": 1})
    assert one == {"label": "=ripe", "odds": pytest.approx({"raw": logistic(-3), "=ripe": logistic(3)})}
    many = model.predict({"colour": np.array(["red", "green"]), "weight": [1, 0.5]})
    assert many["label"].tolist() == ["=ripe", "raw"]
    assert list(many["odds"]) == ["raw", "=ripe"]
    assert many["odds"]["=ripe"].tolist() == [one["odds"]["=ripe"], pytest.approx(logistic(-1.5))]


@pytest.mark.parametrize("column", [[1, None], np.array([1, None]), np.ma.masked_equal([1, 9], 9), [1, math.nan]])
def test_missing_numbers_are_nan(load, column):
    model = load(models.identity({"real": "double"}))
    np.testing.assert_equal(model.predict({"real": column})["real"], [1, np.nan])
    assert math.isnan(model.predict({"real": None})["real"])


@pytest.mark.torch
def test_a_data_frame_gives_its_columns_by_name(load):
    import pandas as pd

    frame = pd.DataFrame({"note": "x", "weight": pd.array([1, None], "Int64"), "colour": pd.Categorical(["red"] * 2)})
    model = load(models.fruit())
    np.testing.assert_allclose(model.predict(frame)["odds"]["=ripe"], [logistic(3), np.nan])
    with pytest.raises(milrun.InputError, match="has no column 'colour'; its columns are 'note', 'weight'"):
        model.predict(frame.drop(columns="colour"))
    with pytest.raises(milrun.InputError, match="2 columns named 'weight'"):
        model.predict(pd.concat([frame, frame["weight"]], axis=1))
    vectors = load(models.linear([1, 2]))
    assert vectors.predict(pd.DataFrame({"x": [[1, 1], [0, 3]]}))["price"].tolist() == [4, 7]
    assert vectors.predict({"x": pd.DataFrame({"a": [1, 0], "b": [1.0, 3.0]})})["price"].tolist() == [4, 7]
    with pytest.raises(milrun.InputError, match="one row at a time"):
        load(models.identity({"words": "sequence string"})).predict(pd.DataFrame({"words": [["a"]]}))


def test_bound_features_are_copied_and_pickled(load):
    given = pickle.loads(pickle.dumps(EVERY_VALUE))
    real = given.pop("real")
    bound = load(models.identity(EVERY_KIND)).with_bound_inputs(given)
    given["words"].clear()
    given["counts"].clear()
    assert list(bound.inputs) == ["real"]
    assert bound.predict({"real": real}) == EVERY_VALUE
    assert pickle.loads(pickle.dumps(bound)).predict({"real": real}) == EVERY_VALUE


def test_a_network_takes_a_sequence_and_a_batch(load):
    model, batch = load(models.network(mode=None)), np.eye(3)[None, [1, 0]]
    assert model.info.functions[model.function].takes_sequences
    assert model.predict({"x": batch})["odds"].reshape(batch.shape).tolist() == batch.tolist()


def test_a_model_that_cannot_run_is_described(tmp_path):
    info = milrun.inspect(path := models.save(models.custom(), tmp_path))
    assert [stage.depth for stage in info.stages] == [0, 1, 1]
    assert "Appraiser" in info.refusal
    with pytest.raises(milrun.ModelError, match="Appraiser"):
        milrun.Model(path)
    assert milrun.inspect(models.save(models.prices(), tmp_path)).refusal is None


@pytest.mark.ray
def test_a_ray_stage_takes_and_gives_what_arrow_can_hold(tmp_path):
    from milrun.ray import _Predict

    def stage(spec):
        return _Predict({"path": models.save(spec, tmp_path)}, {}, None)

    assert stage(models.reviews())({"counts": {"good": 1, "bad": None}})["odds"]["pos"] == pytest.approx(logistic(1))
    assert math.isnan(stage(models.prices())({"size": None, "rooms": 1})["price"])
    assert stage(models.fruit())({"colour": "red", "weight": 1.0})["label"] == "=ripe"


def test_coremltools_gets_pythons_own_types(ct):
    with pytest.warns(RuntimeWarning, match="is a sequence"):
        outputs = ct.models.MLModel(models.identity(EVERY_KIND)).predict(dict(EVERY_VALUE))
    assert outputs == EVERY_VALUE
    assert [type(value) for value in outputs.values()] == [float, int, str, dict, dict, list, list]
    rows = [{"size": 750, "rooms": np.int64(3)}, {"size": np.float64(0.5), "rooms": 1.0}]
    assert ct.models.MLModel(models.prices()).predict(rows) == [{"price": 1531}, {"price": 12}]


def test_coremltools_takes_leading_ones_and_no_rows(ct):
    model = ct.models.MLModel(models.linear([1, 2]))
    for value in ([1.0, 1.0], np.ones((1, 2)), np.ones((1, 1, 2), np.float32)):
        price = model.predict({"x": value})["price"]
        assert (price, type(price)) == (4, float)
    with pytest.raises(milrun.InputError, match=r"has shape \[3, 2\]; the model takes \[2\]"):
        model.predict({"x": np.ones((3, 2))})
    with pytest.raises(milrun.InputError, match="the model takes one number"):
        ct.models.MLModel(models.prices()).predict({"size": np.ones(2), "rooms": np.ones(2)})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("real", np.float32(1), r"pass float\(value\)"),
        ("real", None, "of type NoneType"),
        ("text", np.array(["a"]), "pass a str"),
        ("counts", {"a": 1, "b": 0.5}, "begins with an integer and then holds a float"),
        ("counts", {"a": np.float32(1)}, "begins with a value of type float32"),
        ("counts", {"a": 1.0, "b": None}, "takes only numbers"),
    ],
)
def test_coremltools_refuses_the_features_that_a_mac_refuses(ct, name, value, message):
    model = ct.models.MLModel(models.identity({name: EVERY_KIND[name]}))
    with pytest.raises(milrun.InputError, match=f"^value type not convertible: input '{name}'.*{message}"):
        model.predict({name: value})


def test_errors_behind_coremltools_name_the_kind_of_model(ct):
    with pytest.raises(milrun.InputError, match=r"^Unable to compute the prediction using a neural network model: "):
        ct.models.MLModel(models.network()).predict({"x": np.ones(2)})
    with pytest.raises(milrun.Error, match="blue") as error:
        ct.models.MLModel(models.fruit()).predict({"colour": "blue", "weight": LARGE_ID})
    assert "ML Program" not in str(error.value)


def test_a_network_in_coremltools_can_be_checked_and_compared(ct):
    model, inputs = ct.models.MLModel(models.network()), {"x": [1, 2, 3]}
    assert milrun.check(model, inputs).findings == []
    assert milrun.compare({"odds": [1, 2, 3.03]}, model, inputs).snr_db["odds"] == pytest.approx(42, abs=0.5)


def test_a_network_that_coremltools_has_loaded_from_a_spec_can_be_compiled(ct):
    model = ct.models.MLModel(models.network())
    compiled = ct.models.CompiledMLModel(model.get_compiled_model_path())
    assert compiled.predict({"x": np.array([0, 1.0, 0])}) == {"odds": {7: 0, 8: 1, 9: 0}, "label": 8}
