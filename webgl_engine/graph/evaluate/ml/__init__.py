"""The operators of classical machine learning, on the CPU, with onnxruntime's results.

ONNX says little about them, converters write for onnxruntime, and onnx's reference evaluator lacks
some and computes others differently.
"""

from collections.abc import Callable
from functools import partial

from webgl_engine.graph.evaluate.ml import categories, features, linear, svm, text, trees
from webgl_engine.graph.evaluate.ml.scores import Evaluate
from webgl_engine.graph.ir import Node

_OPERATORS: dict[str, Callable[..., Evaluate]] = {
    "ArrayFeatureExtractor": features.array_feature_extractor,
    "CastMap": categories.cast_map,
    "CategoryMapper": categories.category_mapper,
    "DictVectorizer": categories.dict_vectorizer,
    "FeatureVectorizer": features.feature_vectorizer,
    "Imputer": features.imputer,
    "LinearClassifier": linear.classifier,
    "LinearRegressor": linear.regressor,
    "Normalizer": features.normalizer,
    "OneHotEncoder": categories.one_hot_encoder,
    "SVMClassifier": svm.classifier,
    "SVMRegressor": svm.regressor,
    "Scaler": features.scaler,
    "TreeEnsemble": trees.ensemble,
    "TreeEnsembleClassifier": trees.classifier,
    "TreeEnsembleRegressor": trees.regressor,
    "ZipMap": categories.zip_map,
}


def find_operator(node: Node) -> Callable[..., Evaluate] | None:
    """A function from the node's attributes to one from its inputs to a tuple of its outputs."""
    match node.domain, node.op_type:
        case "ai.onnx.ml", "LabelEncoder":
            return partial(categories.label_encoder, finds_nan=node.opset >= 4)
        case "ai.onnx.ml", name:
            return _OPERATORS.get(name)
        case "", "StringNormalizer":
            return text.string_normalizer
        case "", "TfIdfVectorizer":
            return text.tf_idf_vectorizer
    return None
