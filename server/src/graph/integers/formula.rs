//! How the interval of a node's output follows from its operands'.

use baton_proto::onnx::NodeProto;

use super::interval::Interval;
use crate::graph::node::Node;
use crate::graph::size::{Settled, Size};
use crate::graph::trace::{Trace, from_front};
use crate::tensor::DataType;

pub const FP32_HOLDS: f64 = (1 << f32::MANTISSA_DIGITS) as f64;

#[derive(Debug)]
pub enum Formula {
    Fixed(Interval),
    Input(usize),
    Sizes(Vec<Size>),
    /// Any place in a list of this length.
    Place(Size),
    /// The sum of as many of the operand's elements as the first size over the second.
    Total(Size, Size),
    /// The running totals over at most this many elements.
    RunningTotal(Size),
    Of(fn(&[Interval]) -> Interval),
}

impl Formula {
    /// For `output` of the node, with the operands that it reads.
    pub fn of(trace: &Trace, node: &NodeProto, output: usize) -> Option<(Self, Vec<usize>)> {
        let value = trace.values.get(&*node.output[output])?;
        let operand = |index: usize| trace.values.get(&**node.input.get(index)?);
        let all =
            || -> Vec<_> { (0..node.input.len()).filter(|&index| !node.input[index].is_empty()).collect() };
        let shape = || operand(0)?.shape.as_ref();
        let count = |shape: &Vec<Size>| Some(Size::product(shape)).filter(Size::is_computable);
        let length = |axis: i64| {
            let shape = shape()?;
            Some(shape[from_front(axis, shape.len())?].clone()).filter(Size::is_computable)
        };
        let function = |function: fn(&[Interval]) -> Interval| (Self::Of(function), all());
        let moves = |operands: Vec<usize>| (Self::Of(any_of), operands);
        let fixed = |least, greatest| (Self::Fixed(Interval::new(least, greatest)), Vec::new());
        let plain = node.find("reduction").is_none_or(|reduction| reduction.s == "none");
        if node.op_type == "EmbedLayerNormalization" && output == 1 {
            // How many of a row's tokens its mask keeps.
            return Some((Self::Sizes(vec![0.into(), length(1)?]), Vec::new()));
        }
        Some(match (node.standard()?, output) {
            ("ArgMax" | "ArgMin", _) => (Self::Place(length(node.int("axis").unwrap_or(0))?), Vec::new()),
            ("TopK", 1) => (Self::Place(length(node.int("axis").unwrap_or(-1))?), Vec::new()),
            ("MaxPool" | "Unique", 1..) => (Self::Place(count(shape()?)?), Vec::new()),
            ("NonZero" | "NonMaxSuppression", _) => {
                let longest = shape()?.iter().cloned().chain([0.into()]).collect::<Vec<_>>();
                (Self::Sizes(Some(longest).filter(|all| all.iter().all(Size::is_computable))?), Vec::new())
            }
            ("ConvInteger" | "MatMulInteger", _) => {
                const LARGEST_PRODUCT: i64 = 255 * 255;
                let weights = operand(1)?.shape.as_ref()?;
                let terms = if node.op_type == "ConvInteger" {
                    weights.get(1..)?
                } else {
                    std::slice::from_ref(shape()?.last()?)
                };
                let terms = Some(Size::product(terms)).filter(Size::is_computable)?;
                (
                    Self::Sizes(
                        [-LARGEST_PRODUCT, LARGEST_PRODUCT].map(|most| terms.times(&most.into())).into(),
                    ),
                    Vec::new(),
                )
            }
            ("ReduceSum", _) => (Self::Total(count(shape()?)?, count(value.shape.as_ref()?)?), vec![0]),
            ("CumSum", _) => {
                let axis = operand(1)?.sizes()?.first()?.fixed()?;
                (Self::RunningTotal(length(axis)?), vec![0])
            }
            (
                "Compress" | "DepthToSpace" | "Dropout" | "Expand" | "Flatten" | "Gather" | "GatherElements"
                | "GatherND" | "GlobalMaxPool" | "Identity" | "MaxPool" | "ReduceMax" | "ReduceMin"
                | "Reshape" | "ReverseSequence" | "Slice" | "SpaceToDepth" | "Split" | "Squeeze" | "Tile"
                | "TopK" | "Transpose" | "Unique" | "Unsqueeze",
                _,
            ) => moves(vec![0]),
            ("ConstantOfShape", _) => {
                let fill = node.find("value").and_then(|value| value.t.as_ref());
                (Self::Fixed(fill.map_or(Interval::new(0.0, 0.0), Interval::of_constant)), Vec::new())
            }
            ("Concat", _) => moves(all()),
            ("OneHot", _) => moves(vec![2]),
            ("ScatterElements" | "ScatterND", _) if plain => moves(vec![0, 2]),
            ("Pad", _) => (
                Self::Of(or_zero),
                all().into_iter().filter(|index| [0, 2].contains(index)).collect::<Vec<_>>(),
            ),
            ("Trilu" | "EyeLike", _) => (Self::Of(|it| or_zero(it).join(Interval::TRUTHS)), vec![0]),
            ("Range", _) if value.datatype.is_some_and(is_integer) => function(range),
            ("Cast" | "CastLike", _) => match value.datatype? {
                DataType::Bool => fixed(0.0, 1.0),
                datatype if datatype.is_float() => moves(vec![0]),
                _ => (Self::Of(|it| it[0].map(f64::trunc)), vec![0]),
            },
            ("Sub", _) if node.input.first() == node.input.get(1) => (Self::Of(itself_less_itself), vec![0]),
            (operator, _) => match (operator, node.input.len()) {
                ("Add" | "Sum", 1..) => function(|it| fold(it, |a, b| a + b)),
                ("Sub", 2) => function(|it| fold(it, |a, b| a - b)),
                ("Mul", 2) => function(|it| fold(it, |a, b| a * b)),
                ("Min", 1..) => function(|it| fold(it, f64::min)),
                ("Max", 1..) => function(|it| fold(it, f64::max)),
                ("Div", 2) if value.datatype.is_some_and(is_integer) => function(whole_quotient),
                ("Div", 2) => function(quotient),
                ("Mod", 2) if value.datatype.is_some_and(is_integer) => function(remainder),
                ("Pow", 2) => function(power),
                ("Neg", 1) => function(|it| it[0].map(|value| -value)),
                ("Abs", 1) => function(|it| it[0].magnitude()),
                ("Relu", 1) => function(|it| it[0].map(|value| value.max(0.0))),
                ("Floor", 1) => function(|it| it[0].map(f64::floor)),
                ("Ceil", 1) => function(|it| it[0].map(f64::ceil)),
                ("Round", 1) => function(|it| it[0].map(f64::round_ties_even)),
                ("Sqrt", 1) => function(|it| it[0].map(f64::sqrt)),
                ("Clip", 3) if node.input.iter().all(|name| !name.is_empty()) => {
                    function(|it| it[0].pair(it[1], f64::max).pair(it[2], f64::min))
                }
                ("Clip", 2..) => function(any_of),
                ("Where", 3) => function(choice),
                ("Less", 2) => function(|it| it[0].pair(it[1], |a, b| f64::from(a < b))),
                ("GreaterOrEqual", 2) => function(|it| it[0].pair(it[1], |a, b| f64::from(a >= b))),
                ("Hardmax" | "HardSigmoid" | "Sigmoid" | "Softmax", _) => fixed(0.0, 1.0),
                ("Cos" | "Erf" | "Sign" | "Sin" | "Tanh", _) => fixed(-1.0, 1.0),
                _ => return None,
            },
        })
    }

    pub fn work_out(
        &self,
        operands: &[Interval],
        sizes: &Settled,
        input: impl Fn(usize) -> Interval,
    ) -> Interval {
        let size = |size| sizes.of(size) as f64;
        match self {
            Self::Fixed(interval) => *interval,
            Self::Input(slot) => input(*slot),
            Self::Sizes(all) => Interval::around(all.iter().map(size)),
            Self::Place(length) => Interval::new(0.0, size(length) - 1.0),
            Self::Total(taken, made) => operands[0].map(|value| value * size(taken) / size(made).max(1.0)),
            Self::RunningTotal(count) => operands[0].pair(Interval::new(0.0, size(count)), |a, b| a * b),
            Self::Of(function) => function(operands),
        }
    }
}

pub fn is_integer(datatype: DataType) -> bool {
    !datatype.is_float() && !matches!(datatype, DataType::Bool | DataType::Bytes)
}

fn any_of(operands: &[Interval]) -> Interval {
    operands.iter().copied().fold(Interval::EMPTY, Interval::join)
}

fn or_zero(operands: &[Interval]) -> Interval {
    any_of(operands).join(Interval::new(0.0, 0.0))
}

fn fold(operands: &[Interval], function: fn(f64, f64) -> f64) -> Interval {
    operands.iter().copied().reduce(|a, b| a.pair(b, function)).unwrap_or(Interval::ANY)
}

/// NaN for an infinity, and otherwise zero.
fn itself_less_itself(operands: &[Interval]) -> Interval {
    operands[0].map(|value| value * 0.0)
}

fn whole_quotient(operands: &[Interval]) -> Interval {
    // A divisor of zero is refused apart from this, and no other makes an integer larger.
    let most = operands[0].magnitude().greatest;
    quotient(operands).map(f64::trunc).meet(Interval::new(-most, most))
}

fn quotient(operands: &[Interval]) -> Interval {
    let [dividend, divisor] = *operands else { return Interval::ANY };
    if divisor.holds(0.0) { Interval::ANY } else { dividend.pair(divisor, |a, b| a / b) }
}

fn remainder(operands: &[Interval]) -> Interval {
    let [dividend, divisor] = *operands else { return Interval::ANY };
    let most = divisor.magnitude().greatest - 1.0;
    // With mixed signs, the multiple that is taken away lies beyond the dividend, and must be exact too.
    let multiple = dividend.magnitude().greatest + most;
    match dividend.least >= 0.0 && divisor.least >= 0.0 {
        true => Interval::new(0.0, most),
        false => Interval::new(-most, if multiple > FP32_HOLDS { multiple } else { most }),
    }
}

fn power(operands: &[Interval]) -> Interval {
    let [base, exponent] = *operands else { return Interval::ANY };
    let sizes = base.magnitude().pair(exponent, f64::powf);
    if base.least >= 0.0 { sizes } else { sizes.join(sizes.map(|size| -size)) }
}

fn choice(operands: &[Interval]) -> Interval {
    let [condition, then, otherwise] = *operands else { return Interval::ANY };
    let taken = |value, when| if condition.holds(when) { value } else { Interval::EMPTY };
    taken(then, 1.0).join(taken(otherwise, 0.0))
}

fn range(operands: &[Interval]) -> Interval {
    match *operands {
        [start, limit, delta] if delta.least > 0.0 => Interval::new(start.least, limit.greatest - 1.0),
        [start, limit, delta] if delta.greatest < 0.0 => Interval::new(limit.least + 1.0, start.greatest),
        _ => Interval::ANY,
    }
}
