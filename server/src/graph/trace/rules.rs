//! Which rule covers each operator, and the datatype of what it gives.

use super::step::{Output, Ruling, Step};
use super::value::Cause;
use super::{classical, elementwise, fused, indexing, layers, layout};
use crate::graph::node::Node;
use crate::graph::ports::{cast_target, datatype};
use crate::tensor::DataType;

pub fn apply(step: &mut Step) -> Ruling {
    if step.node.domain == fused::DOMAIN {
        return fused::apply(step);
    }
    match step.node.standard()? {
        "Abs" | "Add" | "And" | "BitShift" | "BitwiseAnd" | "BitwiseNot" | "BitwiseOr" | "BitwiseXor"
        | "Div" | "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" | "Max" | "Mean"
        | "Min" | "Mod" | "Mul" | "Neg" | "Not" | "Or" | "PRelu" | "Pow" | "StringConcat" | "Sub" | "Sum"
        | "Where" | "Xor" => elementwise::broadcasting(step),
        "Acos" | "Acosh" | "Asin" | "Asinh" | "Atan" | "Atanh" | "Binarizer" | "CategoryMapper" | "Ceil"
        | "Celu" | "Clip" | "Cos" | "Cosh" | "Elu" | "Erf" | "Exp" | "Floor" | "Gelu" | "HardSigmoid"
        | "HardSwish" | "IsInf" | "IsNaN" | "LabelEncoder" | "LeakyRelu" | "Log" | "Mish" | "Reciprocal"
        | "RegexFullMatch" | "Relu" | "Round" | "Selu" | "Shrink" | "Sigmoid" | "Sign" | "Sin" | "Sinh"
        | "Softplus" | "Softsign" | "Sqrt" | "Swish" | "Tan" | "Tanh" | "ThresholdedRelu" => {
            elementwise::unary(step)
        }
        "Identity" => elementwise::identity(step),
        "Cast" | "CastLike" => elementwise::cast(step),
        "Dropout" => elementwise::dropout(step),
        "QuantizeLinear" | "DequantizeLinear" => elementwise::quantize(step),
        "Shape" => elementwise::shape(step),
        "Size" => elementwise::size(step),
        "Range" => elementwise::range(step),

        "Reshape" => layout::reshape(step),
        "Flatten" => layout::flatten(step),
        "Squeeze" => layout::squeeze(step),
        "Unsqueeze" => layout::unsqueeze(step),
        "Transpose" => layout::transpose(step),
        "Expand" => layout::expand(step),
        "Tile" => layout::tile(step),
        "ConstantOfShape" => layout::constant_of_shape(step),
        "Concat" => layout::concat(step),
        "Split" => layout::split(step),
        "Pad" => layout::pad(step),
        "DepthToSpace" | "SpaceToDepth" => layout::shuffle_pixels(step),
        "Resize" | "Upsample" => layout::resize(step),

        "Slice" => indexing::slice(step),
        "Gather" => indexing::gather(step),
        "GatherElements" => indexing::gather_elements(step),
        "GatherND" => indexing::gather_nd(step),
        "ScatterElements" => indexing::scatter_elements(step),
        "ScatterND" | "ReverseSequence" | "MeanVarianceNormalization" | "RotaryEmbedding" => {
            step.output(step.shape(0)?.to_vec(), &[]).only()
        }
        "Bernoulli" | "EyeLike" | "RandomNormalLike" | "RandomUniformLike" => {
            Output::new(step.shape(0)?.to_vec(), Cause::NoRule.into()).only()
        }
        "NonZero" | "NonMaxSuppression" | "Compress" => indexing::select(step),
        "GridSample" | "RoiAlign" => layers::sample(step),
        "OneHot" => indexing::one_hot(step),
        "ArrayFeatureExtractor" => indexing::array_feature_extractor(step),

        "MatMul" => layers::matmul(step, 1, &[]),
        "MatMulInteger" => layers::matmul(step, 1, &[2]),
        "QLinearMatMul" => layers::matmul(step, 3, &[1, 2, 6, 7]),
        "Gemm" => layers::gemm(step),
        "Einsum" => layers::einsum(step),
        "Conv" | "ConvInteger" | "ConvTranspose" => layers::convolution(step, 1),
        "QLinearConv" => layers::convolution(step, 3),
        "AveragePool" | "GlobalAveragePool" | "GlobalLpPool" | "GlobalMaxPool" | "LpPool" | "MaxPool" => {
            layers::pool(step)
        }
        "BatchNormalization" | "GroupNormalization" | "InstanceNormalization" | "LRN" => {
            layers::normalize_each(step)
        }
        "LayerNormalization" | "RMSNormalization" => layers::normalize_from_axis(step),
        "CumSum" | "Hardmax" | "LogSoftmax" | "LpNormalization" | "Softmax" | "Trilu" => {
            layers::along_axes(step)
        }
        "ArgMax" | "ArgMin" | "ReduceL1" | "ReduceL2" | "ReduceLogSum" | "ReduceLogSumExp" | "ReduceMax"
        | "ReduceMean" | "ReduceMin" | "ReduceProd" | "ReduceSum" | "ReduceSumSquare" => layers::reduce(step),
        "TopK" => layers::top_k(step),
        "GRU" | "LSTM" | "RNN" => layers::recurrent(step),
        // It scales by the whole batch's range. Its shapes still count towards memory.
        "DynamicQuantizeLinear" => {
            let scalar = step.output(Vec::new(), &[]);
            Some(vec![step.output(step.shape(0)?.to_vec(), &[]), scalar.clone(), scalar])
        }

        "LinearClassifier" | "SVMClassifier" | "TreeEnsembleClassifier" => classical::classifier(step),
        "LinearRegressor" | "SVMRegressor" | "TreeEnsemble" | "TreeEnsembleRegressor" => {
            classical::regressor(step)
        }
        "Imputer" | "Normalizer" | "Scaler" | "ZipMap" => classical::transformer(step),
        "OneHotEncoder" => classical::one_hot_encoder(step),
        "FeatureVectorizer" => classical::feature_vectorizer(step),
        "TfIdfVectorizer" => classical::tf_idf(step),
        _ => None,
    }
}

/// Whether the node gives the same outputs whenever it has the same operands.
pub fn is_pure(step: &Step) -> bool {
    let draws = |operator: &str| {
        operator.starts_with("Random") || matches!(operator, "Bernoulli" | "Dropout" | "Multinomial")
    };
    step.node.standard().is_some_and(|operator| !draws(operator)) && step.node.subgraphs().next().is_none()
}

/// `None` where it is not known.
pub fn datatype_of(step: &Step, output: usize) -> Option<DataType> {
    let (node, like) = (step.node, |operand| step.operand(operand)?.datatype);
    let labels =
        |strings| Some(if node.count(&[strings]).is_some() { DataType::Bytes } else { DataType::Int64 });
    match (node.standard().or((node.domain == fused::DOMAIN).then_some(&*node.op_type))?, output) {
        ("Tokenizer", _) => Some(DataType::Bytes),
        ("EmbedLayerNormalization", 1) => Some(DataType::Int32),
        ("EmbedLayerNormalization" | "QLinearConcat", _) => like(2),
        ("QGemm", _) => like(8).or(Some(DataType::Fp32)),
        ("Cast", _) => cast_target(node),
        ("CastLike" | "Where" | "DequantizeLinear", _) => like(1),
        ("OneHot", _) => like(2),
        ("QuantizeLinear", _) => like(2).or(Some(DataType::Uint8)),
        ("QLinearConv" | "QLinearMatMul", _) => like(7),
        ("MatMulIntegerToFloat", _) => like(2),
        ("DynamicQuantizeLinear", 0 | 2) => Some(DataType::Uint8),
        ("ConvInteger" | "MatMulInteger", _) => Some(DataType::Int32),
        ("ConstantOfShape", _) => match node.find("value") {
            Some(value) => datatype(value.t.as_ref()?.data_type()),
            None => Some(DataType::Fp32),
        },
        (
            "Equal" | "Greater" | "GreaterOrEqual" | "IsInf" | "IsNaN" | "Less" | "LessOrEqual"
            | "RegexFullMatch",
            _,
        )
        | ("Dropout", 1) => Some(DataType::Bool),
        ("ArgMax" | "ArgMin" | "NonMaxSuppression" | "NonZero" | "Shape" | "Size", _)
        | ("MaxPool" | "TopK" | "Unique", 1..) => Some(DataType::Int64),
        ("LinearClassifier" | "SVMClassifier" | "TreeEnsembleClassifier", 0) => labels("classlabels_strings"),
        ("LabelEncoder", _) if node.count(&["values_floats"]).is_none() => labels("values_strings"),
        ("ArrayFeatureExtractor", _) => like(0),
        _ if node.domain == "ai.onnx.ml" || node.op_type == "TfIdfVectorizer" => Some(DataType::Fp32),
        _ if node.subgraphs().next().is_some() => None,
        _ => like(0),
    }
}
