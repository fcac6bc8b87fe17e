"""Classical machine learning on the CPU fallback, node by node, against onnxruntime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import assert_same, make_model, node, normal, run_onnxruntime

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError, UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore:these nodes have no shader")

ML = "ai.onnx.ml"
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
X = normal(9, 3)
# Some lie on the trees' thresholds, and some are missing.
STEPS = np.where(normal(40, 3, seed=1) > 1.2, np.nan, np.round(normal(40, 3) * 2) / 2)
WORDS = np.array([["b", "zz"], ["ü", "b"]], object)


def model_of(nodes, feeds, version=3):
    model = make_model(nodes, {k: x for k, x in feeds.items() if not isinstance(x, dict)})
    for name in [name for name, x in feeds.items() if isinstance(x, dict)]:
        keys = TensorProto.STRING if isinstance(next(iter(feeds[name])), str) else TensorProto.INT64
        values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
        model.graph.input.add(name=name, type=helper.make_map_type_proto(keys, values))
    if model.graph.node[0].op_type == "StringNormalizer":
        # onnx wants to see that a matrix has one row, or to see no shape.
        model.graph.input[0].type.tensor_type.ClearField("shape")
    model.opset_import.add(domain=ML, version=version)
    return model


@pytest.fixture
def compare(compute_device):
    def run(op_type, *inputs, version=3, domain=ML, **attributes):
        feeds = {f"x{number}": x for number, x in enumerate(inputs)}
        outputs = "label scores" if op_type.endswith("Classifier") else "y"
        only = node(op_type, " ".join(feeds), outputs, domain=domain, **attributes)
        model = model_of(only, feeds, version)
        with we.InferenceSession(model, device=compute_device) as session:
            # onnxruntime's PROBIT takes the root of a difference that cancels in float32.
            atol = 1e-4 if attributes.get("post_transform") == "PROBIT" else 1e-5
            assert_same(session.run(None, feeds), run_onnxruntime(model, feeds), atol=atol)

    return run


def floats(*shape, seed=0):
    return normal(*shape, seed=seed).ravel().tolist()


def labelled(count, strings, integers="classlabels_ints"):
    if strings:
        return {"classlabels_strings": ["no", "yes", "maybe", "never"][:count]}
    return {integers: [3, 7, -1, 5][:count]}


def forest(prefix, columns, positive=False, trees=4):
    """Trees of three branches and four leaves. `columns(tree)` says which ones its leaves weigh."""
    random = np.random.default_rng(trees)
    nodes = [
        (
            *(tree * 2, number, random.integers(3), random.integers(-1, 2) / 2),
            MODES[(tree * 3 + number) % 6] if number < 3 else "LEAF",
            *((2 * number + 1, 2 * number + 2) if number < 3 else (0, 0)),
            random.integers(2),
        )
        for tree, number in itertools.product(range(trees), range(7))
    ]
    weights = [
        (tree * 2, leaf, column, random.random() / trees if positive else random.normal())
        for tree, leaf in itertools.product(range(trees), range(3, 7))
        for column in columns(tree)
    ]
    names = "treeids nodeids featureids values modes truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in (*names.split(), "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*weights, strict=True)], strict=True))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("weighed", [[0], [1], [0, 1]], ids=str)
@pytest.mark.parametrize("base", [[], [0.125], [0.25, -0.125]], ids=len)
def test_binary_forests(compare, transform, weighed, base):
    for positive, strings in itertools.product([True, False], repeat=2):
        attributes = forest("class", lambda tree: weighed, positive)
        attributes |= labelled(2, strings, "classlabels_int64s") | {"base_values": base or None}
        compare("TreeEnsembleClassifier", STEPS, post_transform=transform, **attributes)


@pytest.mark.parametrize("transform", [*TRANSFORMS, "PROBIT"])
@pytest.mark.parametrize("base", [None, [0.125, 0.25, 0.5, 0.0625]])
def test_forests_of_many_classes(compare, transform, base):
    for columns, strings in [(lambda tree: [tree % 3], True), (lambda tree: range(4), False)]:
        attributes = forest("class", columns, positive=transform == "PROBIT")
        attributes |= labelled(4, strings, "classlabels_int64s") | {"base_values": base}
        compare("TreeEnsembleClassifier", STEPS, post_transform=transform, **attributes)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [1, 3])
def test_regression_forests(compare, aggregate, targets):
    attributes = forest("target", lambda tree: [tree % min(targets, 2)])
    attributes |= {"n_targets": targets, "aggregate_function": aggregate}
    for transform, base in itertools.product(TRANSFORMS, [None, floats(targets)]):
        compare(
            "TreeEnsembleRegressor", STEPS, post_transform=transform, base_values=base, **attributes
        )


@pytest.mark.parametrize("aggregate", range(4))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tree_ensemble(compare, aggregate, dtype):
    tensors = {
        "nodes_modes": np.uint8([0, 6, 6]),
        "nodes_splits": dtype([0, 0, 0]),
        "membership_values": dtype([0, 1, np.nan, -1, np.nan]),
        "leaf_weights": dtype([0.1, 0.2, 0.3, 0.25, 0.125]),
    }
    attributes = {name: numpy_helper.from_array(array) for name, array in tensors.items()}
    attributes |= {"nodes_truenodeids": [0, 2, 4], "nodes_trueleafs": [1, 1, 1]}
    attributes |= {"nodes_falsenodeids": [1, 2, 3], "nodes_falseleafs": [1, 0, 1]}
    attributes |= {"nodes_featureids": [0, 1, 2], "nodes_missing_value_tracks_true": [1, 0, 0]}
    attributes |= {"tree_roots": [0, 1], "aggregate_function": aggregate, "version": 5}
    for transform, targets in itertools.product(range(4), (1, 2)):
        attributes |= {"n_targets": targets, "leaf_targetids": [0, targets - 1, 0, 0, 0]}
        # onnxruntime has sets of whole numbers only.
        compare("TreeEnsemble", dtype(STEPS.round()), post_transform=transform, **attributes)


def test_forests_take_any_input(compare):
    attributes = forest("class", lambda tree: range(3), trees=90)
    attributes |= labelled(3, False, "classlabels_int64s")
    for x in (STEPS[:0], normal(1500, 3), np.int64(X * 2), np.float64(STEPS) + 1e-12):
        compare("TreeEnsembleClassifier", x, **attributes)
    thresholds = numpy_helper.from_array(np.float64(attributes.pop("nodes_values")) + 1e-12)
    x = np.float64(STEPS) + 1e-12
    compare("TreeEnsembleClassifier", x, nodes_values_as_tensor=thresholds, **attributes)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("columns", "classes"), [(1, 2), (2, 2), (3, 3)])
def test_linear_models(compare, transform, columns, classes):
    attributes = {"coefficients": floats(columns, 3), "intercepts": floats(columns)}
    attributes["post_transform"] = transform
    for x, strings in [(X, True), (X[0], False), (np.int64(X * 3), False), (np.float64(X), True)]:
        compare("LinearClassifier", x, **labelled(classes, strings), **attributes)
    compare("LinearRegressor", X, targets=columns, **attributes)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("classes", [2, 3, 4])
def test_support_vector_machines(compare, kernel, classes):
    counts, pairs = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
    vectors = {"support_vectors": floats(sum(counts), 3), "rho": floats(pairs)}
    vectors |= {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0]}
    calibrated = {"prob_a": floats(pairs, seed=1), "prob_b": floats(pairs, seed=2)}
    machine = {"coefficients": floats(classes - 1, sum(counts)), "vectors_per_class": counts}
    linear = {"coefficients": floats(classes, 3), "rho": [0.25]}
    for transform, strings in zip(TRANSFORMS, itertools.cycle([True, False]), strict=False):
        common = labelled(classes, strings) | {"post_transform": transform}
        compare("SVMClassifier", X, **common, **vectors, **machine)
        compare("SVMClassifier", X, **common, **vectors, **machine, **calibrated)
        compare("SVMClassifier", X, **common, **linear, kernel_params=[0.0] * 3)
    regression = vectors | {"coefficients": floats(sum(counts)), "n_supports": sum(counts)}
    for one_class in (0, 1):
        compare("SVMRegressor", X, one_class=one_class, post_transform="LOGISTIC", **regression)
    compare(
        "SVMRegressor", X, coefficients=floats(3), rho=[1.0], n_supports=0, kernel_params=[0.0] * 3
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_numeric_features(compare, dtype):
    x = np.vstack([X * 3, [0, 0, 0], [-1, -2, -3], [-1, 0, -3]]).astype(dtype)
    for given in (x, x[0]):
        for norm in ("MAX", "L1", "L2"):
            compare("Normalizer", given, norm=norm)
        compare("Scaler", given, offset=floats(3), scale=floats(3, seed=1))
        compare("ArrayFeatureExtractor", given, np.int64([[2], [0]]))
        compare("FeatureVectorizer", given, given, inputdimensions=[2, 4])
        compare("OneHotEncoder", given[None], cats_int64s=[2, 0, -1])
    compare("Scaler", x.reshape(2, 3, 6), offset=floats(3), scale=floats(3, seed=1))


def test_imputer(compare):
    for x in (STEPS, STEPS[0], STEPS.reshape(4, 3, 10)):
        compare("Imputer", x, imputed_value_floats=floats(3), replaced_value_float=np.nan)
    compare("Imputer", STEPS, imputed_value_floats=[9.0], replaced_value_float=0.5)
    compare("Imputer", np.int64(X), imputed_value_int64s=[4, 5, 2**60 + 1])


def test_lookup_tables(compare):
    numbers = np.int64([[5, 1], [9, 2]])
    table = {"cats_strings": ["a", "b", "ü", "b"], "cats_int64s": [5, 9, 2, 5]}
    for x in (WORDS, numbers, WORDS[:0]):
        compare("CategoryMapper", x, default_int64=-7, default_string="?", **table)
        compare("LabelEncoder", x, version=1, classes_strings=["a", "ü", "b"])
    compare("OneHotEncoder", WORDS, cats_strings=["ü", "b"])
    compare("ArrayFeatureExtractor", WORDS, np.int64([1, 1, 0]))


@pytest.mark.parametrize("version", [2, 4])
def test_label_encoder(compare, version):
    kinds = {
        "strings": (["ü", "b", "b"], WORDS),
        "int64s": ([5, 2**60 + 1, 5], np.int64([5, 2**60, 2**60 + 1])),
        "floats": ([0.1, np.nan, 0.5], np.float32([0.5, np.nan, 0.1, 3])),
    }
    for keys, values in itertools.product(kinds, repeat=2):
        attributes = {f"keys_{keys}": kinds[keys][0], f"values_{values}": kinds[values][0]}
        compare("LabelEncoder", kinds[keys][1], version=version, **attributes)


def test_maps_as_inputs(compare):
    compare("DictVectorizer", {"c": 4, "z": 1.5}, string_vocabulary=["a", "c"])
    compare("DictVectorizer", {3: 4.5, 1: 2.0}, int64_vocabulary=[1, 2, 3])
    for kind, form in itertools.product(["FLOAT", "INT64", "STRING"], ["DENSE", "SPARSE"]):
        compare(
            "CastMap", {3: -4.5, 1: 2.1, 8: 1.0}, cast_to=f"TO_{kind}", map_form=form, max_map=5
        )


@pytest.mark.parametrize("strings", [True, False])
@pytest.mark.parametrize("x", [X, X[0], X[:0]], ids=["matrix", "vector", "empty"])
def test_zip_map(device, strings, x):
    labels = labelled(3, strings, "classlabels_int64s")
    model = model_of([node("Neg", "x", "p"), node("ZipMap", "p", domain=ML, **labels)], {"x": x})
    with we.InferenceSession(model, device=device) as session:
        # Their text also tells the types of the keys and the values, and their order.
        assert repr(session.run(None, {"x": x})) == repr(run_onnxruntime(model, {"x": x}))


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("sensitive", [0, 1])
def test_string_normalizer(compare, action, sensitive):
    texts = np.array(["The", "the", "Bär and the ÉLAN", "", "Straße"], object)
    attributes = {"case_change_action": action, "is_case_sensitive": sensitive, "locale": "C.UTF-8"}
    for x in (texts, texts[None], texts[None, 1:2]):
        compare("StringNormalizer", x, domain="", stopwords=["the"], **attributes)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tf_idf_vectorizer(compare, mode):
    x = np.array([list("ababcab"), list("cacbbac")], object)
    attributes = {"pool_strings": list("acabcbabc"), "ngram_counts": [0, 2, 6], "mode": mode}
    attributes |= {"ngram_indexes": [2, 0, 5, 1, 3], "weights": floats(5), "domain": ""}
    for given, shortest, skips in [(x, 1, 0), (x[0], 1, 2), (x, 2, 1)]:
        lengths = {"min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": skips}
        compare("TfIdfVectorizer", given, **lengths, **attributes)


def test_numbers_as_text(compare):
    numbers = np.array([1, -0.0, 1.5, 1e10, 1e-7, 0.1, 1 / 3, np.nan, -np.inf])
    for x in (numbers, np.float32(numbers), numbers > 0, np.int64([-5, 2**62 + 1])):
        compare("Cast", x, domain="", to=TensorProto.STRING)
    compare("Cast", np.array(["-5", " 7", "2.7"], object), domain="", to=TensorProto.INT64)


def test_what_has_no_answer_is_an_error_that_names_the_node(compute_device):
    trees = forest("class", lambda tree: [0]) | labelled(2, True)
    circle = trees | {"nodes_truenodeids": [0] * 28, "nodes_falsenodeids": [0] * 28}
    refusals = [
        ("ZipMap", labelled(2, True), InvalidArgumentError, "2 labels for 3"),
        ("Scaler", {"offset": [1.0, 2.0]}, InvalidArgumentError, "2 values for 3"),
        ("OneHotEncoder", {"cats_int64s": [9], "zeros": 0}, InvalidArgumentError, "none of its"),
        ("TreeEnsembleClassifier", circle, InvalidArgumentError, "circle"),
        ("TreeEnsembleClassifier", trees | {"post_transform": "PROBIT"}, UnsupportedError, "PROB"),
    ]
    for op_type, attributes, error, cause in refusals:
        outputs = "y scores" if op_type.endswith("Classifier") else "y"
        model = model_of(node(op_type, "x", outputs, domain=ML, **attributes), {"x": X})
        session = we.InferenceSession(model, device=compute_device)
        with pytest.raises(error, match=f"{op_type} 'y'.*{cause}"):
            session.run(None, {"x": X})
