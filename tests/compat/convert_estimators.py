"""Usage: convert_estimators.py FOLDER. Fits estimators, and saves what their converters write.

Each NAME.pickle holds a serialised model and a feed for it.
"""

import pickle
import sys
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common import data_types
from sklearn import (
    calibration,
    cluster,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    impute,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

RANDOM = np.random.default_rng(0)
X, UNSEEN = (RANDOM.standard_normal((rows, 4)).astype(np.float32) for rows in (120, 23))
Y = X @ [1, -2, 0.5, 0] + RANDOM.standard_normal(len(X)) / 2
LABELS = {
    "binary": np.where(Y > 0, 7, 3),
    "binary_strings": np.where(Y > 0, "yes", "no"),
    "classes": np.digitize(Y, [-1, 1]) * 2 + 1,
    "classes_strings": np.array(["low", "mid", "high"])[np.digitize(Y, [-1, 1])],
}

CLASSIFIERS = {
    "ada_boost": ensemble.AdaBoostClassifier(n_estimators=3),
    "bagging": ensemble.BaggingClassifier(n_estimators=3),
    "bayes": naive_bayes.GaussianNB(),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=4),
    "calibrated": calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    "discriminant": discriminant_analysis.LinearDiscriminantAnalysis(),
    "forest": ensemble.RandomForestClassifier(5, max_depth=4),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=4),
    "linear_svc": svm.LinearSVC(),
    "logistic": make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    "neighbours": neighbors.KNeighborsClassifier(3),
    "one_vs_rest": multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    "perceptron": neural_network.MLPClassifier(5, max_iter=20),
    "ridge": linear_model.RidgeClassifier(),
    "sgd": linear_model.SGDClassifier(),
    "svc": svm.SVC(),
    "svc_probabilities": svm.SVC(kernel="poly", probability=True),
    "tree": tree.DecisionTreeClassifier(max_depth=4),
}
OTHERS = {
    "ada_boost": ensemble.AdaBoostRegressor(n_estimators=3),
    "binarizer": preprocessing.Binarizer(),
    "bins": preprocessing.KBinsDiscretizer(3, encode="onehot-dense"),
    "boosting": ensemble.GradientBoostingRegressor(n_estimators=4),
    "forest": ensemble.RandomForestRegressor(5, max_depth=4),
    "histogram": ensemble.HistGradientBoostingRegressor(max_iter=4),
    "isolation": ensemble.IsolationForest(n_estimators=3),
    "k_means": cluster.KMeans(3),
    "linear": linear_model.LinearRegression(),
    "mixture": mixture.GaussianMixture(2),
    "neighbours": neighbors.KNeighborsRegressor(3),
    "normalizer_l1": preprocessing.Normalizer("l1"),
    "normalizer_l2": preprocessing.Normalizer("l2"),
    "normalizer_max": preprocessing.Normalizer("max"),
    "one_class": svm.OneClassSVM(),
    "pca": decomposition.PCA(2),
    "polynomial": preprocessing.PolynomialFeatures(),
    "robust": preprocessing.RobustScaler(),
    "select": feature_selection.SelectKBest(feature_selection.f_regression, k=2),
    "svr": svm.SVR(kernel="sigmoid"),
}


def with_gaps(x):
    return np.where(RANDOM.random(x.shape) < 0.2, np.float32("nan"), x)


def from_sklearn(estimator, x, y, unseen, **options):
    fitted = clone(estimator).fit(x, y)
    opsets = {"": 21, "ai.onnx.ml": 3}
    return skl2onnx.to_onnx(fitted, unseen[:1], target_opset=opsets, options=options), unseen


def from_lightgbm(estimator, y, **fitting):
    def prepared(x):
        return with_gaps(np.column_stack([np.round(abs(x[:, 0]) * 3), x[:, 1:]]))

    estimator.set_params(n_estimators=4, min_child_samples=3, min_data_per_group=3, verbose=-1)
    estimator.fit(prepared(X), y, **fitting)
    types = [("X", FloatTensorType([None, 4]))]
    return onnxmltools.convert_lightgbm(estimator, initial_types=types), prepared(UNSEEN)


def conversions():
    for kind, labels in LABELS.items():
        for name, estimator in CLASSIFIERS.items():
            yield f"{name}_{kind}", from_sklearn(estimator, X, labels, UNSEEN)
        yield f"lightgbm_{kind}", from_lightgbm(lightgbm.LGBMClassifier(), labels)
        raw = from_sklearn(CLASSIFIERS["boosting"], X, labels, UNSEEN, raw_scores=True)
        yield f"raw_scores_{kind}", raw
    forest = lightgbm.LGBMClassifier(boosting_type="rf", subsample=0.6, subsample_freq=1)
    yield "lightgbm_forest", from_lightgbm(forest, LABELS["binary"])
    for name, estimator in OTHERS.items():
        yield name, from_sklearn(estimator, X, Y, UNSEEN)
    for name in ("forest", "linear"):
        yield f"{name}_two_targets", from_sklearn(OTHERS[name], X, np.c_[Y, -(Y**2)], UNSEEN)
    yield "linear_doubles", from_sklearn(OTHERS["linear"], X, Y, UNSEEN.astype(np.float64))
    yield "lightgbm", from_lightgbm(lightgbm.LGBMRegressor(), Y)
    yield "lightgbm_categories", from_lightgbm(lightgbm.LGBMRegressor(), Y, categorical_feature=[0])
    yield "lightgbm_poisson", from_lightgbm(lightgbm.LGBMRegressor(objective="poisson"), abs(Y))
    yield "imputer", from_sklearn(impute.SimpleImputer(), with_gaps(X), Y, with_gaps(UNSEEN))

    categories = {
        "integers": (np.int64([[1, 5], [2, 6], [3, 5]]), np.int64([[3, 6], [9, 5]])),
        "strings": (np.array([["a", "x"], ["b", "y"]]), np.array([["b", "x"], ["q", "y"]])),
    }
    for kind, (seen, unseen) in categories.items():
        one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore")
        yield f"one_hot_{kind}", from_sklearn(one_hot, seen, None, unseen)
        yield f"ordinal_{kind}", from_sklearn(preprocessing.OrdinalEncoder(), seen, None, seen)

    records = feature_extraction.DictVectorizer().fit([{"a": 1, "b": 2}, {"c": 3}])
    keys, values = data_types.StringTensorType([1]), data_types.FloatTensorType([1])
    types = [("X", data_types.DictionaryType(keys, values))]
    yield "records", (skl2onnx.convert_sklearn(records, initial_types=types), {"c": 4.0, "z": 1.0})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    np.random.seed(0)
    for name, (model, x) in conversions():
        x = x.astype(object) if getattr(x, "dtype", np.dtype(int)).kind == "U" else x
        saved = model.SerializeToString(), {"X": x}
        Path(sys.argv[1], f"{name}.pickle").write_bytes(pickle.dumps(saved))
