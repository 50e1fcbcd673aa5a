//! Finds the integers in a graph that need checking, and the tensors that they are made of.

use std::collections::{HashMap, HashSet};

use baton_proto::onnx::{NodeProto, TensorProto};

use super::formula::{FP32_HOLDS, Formula, is_integer};
use super::interval::Interval;
use super::{Check, Demand, IntegerGuard};
use crate::graph::node::{Node, constant, nested};
use crate::graph::ports::cast_target;
use crate::graph::size::Size;
use crate::graph::trace::{Rows, Trace, Value, from_front};
use crate::graph::{Parsed, Port};
use crate::tensor::DataType;

/// These only move, add or multiply integers. The rest are taken to compute in FP32.
const EXACT: [&str; 27] = [
    "Add",
    "Cast",
    "CastLike",
    "Concat",
    "ConstantOfShape",
    "ConvInteger",
    "DequantizeLinear",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Identity",
    "MatMulInteger",
    "Mul",
    "QLinearConv",
    "QLinearMatMul",
    "Range",
    "Reshape",
    "Shape",
    "Size",
    "Slice",
    "Split",
    "Squeeze",
    "Sub",
    "Transpose",
    "Unsqueeze",
];

struct Builder<'a> {
    trace: Trace<'a>,
    inputs: &'a [Port],
    weights: HashMap<&'a str, &'a TensorProto>,
    makers: HashMap<&'a str, (&'a NodeProto, usize)>,
    wanted: Vec<(&'a str, Demand)>,
    /// For a tensor, an operator that would round it.
    rounded_by: HashMap<&'a str, &'a str>,
    /// Places that the graph finds for itself, such as a detector's kept boxes, and that no request's integer shifts.
    found: HashSet<&'a str>,
}

pub fn build(model: &Parsed, inputs: &[Port]) -> Result<IntegerGuard, String> {
    let graph = &model.graph;
    let outputs =
        |node| (0..).zip(&(node as &NodeProto).output).map(move |(index, name)| (&**name, (node, index)));
    let mut builder = Builder {
        trace: Trace::of_shapes(model, inputs),
        inputs,
        weights: graph.initializer.iter().map(|tensor| (&*tensor.name, tensor)).collect(),
        makers: graph.node.iter().flat_map(outputs).collect(),
        wanted: Vec::new(),
        rounded_by: HashMap::new(),
        found: HashSet::new(),
    };
    graph.node.iter().for_each(|node| builder.follow_found_places(node));
    let mut used: HashSet<&str> = graph.output.iter().map(|output| &*output.name).collect();
    for node in graph.node.iter().rev() {
        builder.refuse_untraceable(model, node)?;
        builder.demand_of_operands(node)?;
        used.extend(builder.operands_as_data(node));
    }
    builder.follow_rounding(&graph.node)?;
    let made = graph.node.iter().flat_map(|node| &node.output);
    let names =
        inputs.iter().map(|input| &input.name).chain(graph.initializer.iter().map(|it| &it.name)).chain(made);
    let names: Vec<&str> = names.map(String::as_str).collect();
    let ranges = names
        .iter()
        .filter(|name| used.contains(**name))
        .filter_map(|name| Some((*name, builder.range_for(name)?)));
    builder.wanted.splice(..0, ranges.collect::<Vec<_>>());
    Ok(builder.finish(&names))
}

impl<'a> Builder<'a> {
    fn value(&self, name: &str) -> Option<&Value> {
        self.trace.values.get(name)
    }

    fn integer_type(&self, name: &str) -> Option<DataType> {
        self.value(name)?.datatype.filter(|&datatype| is_integer(datatype))
    }

    fn is_from_request(&self, name: &str) -> bool {
        self.value(name).is_some_and(|value| value.rows != Rows::Shared)
    }

    fn follow_found_places(&mut self, node: &'a NodeProto) {
        let is_open = |name: &String| {
            self.value(name)
                .and_then(|it| it.shape.as_ref())
                .is_some_and(|it| !it.iter().all(Size::is_computable))
        };
        let finds = match &*node.op_type {
            "NonZero" | "NonMaxSuppression" => true,
            "ArgMax" | "ArgMin" | "Shape" | "TopK" => node.input.first().is_some_and(is_open),
            _ => {
                let integers = || node.input.iter().filter(|name| self.integer_type(name).is_some());
                let is_found = |name: &String| self.found.contains(&**name);
                integers().any(is_found)
                    && integers().all(|name| is_found(name) || !self.is_from_request(name))
            }
        };
        self.found.extend(node.output.iter().filter(|_| finds).map(String::as_str));
    }

    fn refuse_untraceable(&self, model: &Parsed, node: &NodeProto) -> Result<(), String> {
        let is_double =
            |name: &&String| self.value(name).is_some_and(|it| it.datatype == Some(DataType::Fp64));
        if let Some(name) = node.output.iter().filter(is_double).find(|name| self.is_from_request(name)) {
            return Err(format!("'{name}' is FP64, which it would round to FP32"));
        }
        if node.op_type == "Div"
            && let Some(datatype) = node.output.first().and_then(|name| self.integer_type(name))
            && datatype.width() == Some(1)
        {
            return Err(format!("it divides {datatype} values, where it would round instead of truncating"));
        }
        let called =
            model.functions.iter().filter(|_| model.defines(node)).flat_map(|function| &function.node);
        let inner = nested(node.subgraphs().flat_map(|graph| &graph.node).chain(called));
        let from_request = |name: &String| self.integer_type(name).is_some() && self.is_from_request(name);
        let makes_integers = |it: &NodeProto| {
            it.op_type.starts_with("Arg")
                || it.op_type == "TopK"
                || cast_target(it).is_some_and(|to| is_integer(to) || to == DataType::Fp64)
        };
        match inner
            .iter()
            .any(|it| makes_integers(it) || it.input.iter().chain(&node.input).any(from_request))
        {
            true => Err(format!("it has integers inside {}, where they cannot be checked", node.op_type)),
            false => Ok(()),
        }
    }

    /// Leaves out shapes that are computed at load, and the bounds of a slice, where "to the end" is a huge number.
    fn operands_as_data(&self, node: &'a NodeProto) -> Vec<&'a str> {
        let is_listed = |name: &str| self.value(name).is_some_and(|value| value.sizes().is_some());
        let folded = node.output.iter().all(|name| is_listed(name));
        let is_data = |&(index, name): &(usize, &String)| {
            let is_bound = node.op_type == "Slice" && index > 0;
            !(is_listed(name) && (folded || is_bound))
        };
        node.input.iter().enumerate().filter(is_data).map(|(_, name)| &**name).collect()
    }

    /// Nodes must come last first. The engine fuses a chain of operators, so one that rounds does so to them all.
    fn demand_of_operands(&mut self, node: &'a NodeProto) -> Result<(), String> {
        let own = Some(&*node.op_type).filter(|operator| !EXACT.contains(operator));
        let integers = node.output.iter().filter(|name| self.integer_type(name).is_some());
        let later = integers.filter_map(|name| self.rounded_by.get(&**name).copied()).next();
        if let Some(operator) = own.or(later) {
            let outputs = node.output.iter().map(String::as_str).filter(|_| own.is_some());
            for name in self.operands_as_data(node).into_iter().chain(outputs) {
                self.rounded_by.entry(name).or_insert(operator);
            }
        }
        let operand = |index: usize| node.input.get(index).map_or("", String::as_str);
        if matches!(&*node.op_type, "Div" | "Mod") && self.integer_type(operand(1)).is_some() {
            self.wanted.push((operand(1), Demand::Divisor));
        }
        let unknown = || format!("the range of its {}'s indices cannot be told", node.op_type);
        for (indices, length) in self.indices(node).ok_or_else(unknown)? {
            match length {
                _ if self.found.contains(indices) => {}
                Some(length) => self.wanted.push((indices, Demand::Index(node.op_type.clone(), length))),
                // The graph's author chose these.
                None if self.value(indices).is_some_and(|value| !value.live) => {}
                None => return Err(unknown()),
            }
        }
        Ok(())
    }

    /// The engine also fuses an operator that rounds with those after it. Fused with a reduction, a division
    /// keeps its fraction.
    fn follow_rounding(&mut self, nodes: &'a [NodeProto]) -> Result<(), String> {
        let (mut after, mut reduced) = (HashMap::new(), HashSet::new());
        for node in nodes {
            let operands = self.operands_as_data(node);
            let own = Some(&*node.op_type).filter(|operator| !EXACT.contains(operator));
            let operator = own.or_else(|| operands.iter().find_map(|name| after.get(name).copied()));
            // These start afresh from bytes, and their sums go on as floats.
            let operator = operator.filter(|_| !node.op_type.ends_with("Integer"));
            let follows_reduction = operands.iter().any(|name| reduced.contains(name));
            if follows_reduction && node.op_type == "Div" {
                return Err("it divides the integers from a reduction, where it would not truncate".into());
            }
            let reduces = node.op_type.starts_with("Reduce") || matches!(&*node.op_type, "MatMul" | "Gemm");
            for name in node.output.iter().filter(|name| self.integer_type(name).is_some()) {
                after.extend(operator.map(|operator| (&**name, operator)));
                reduced.extend((reduces || follows_reduction).then_some(&**name));
            }
        }
        for (name, operator) in after {
            self.rounded_by.entry(name).or_insert(operator);
        }
        Ok(())
    }

    /// Each tensor of indices that the node takes, with the length of the axis that they index.
    fn indices(&self, node: &'a NodeProto) -> Option<Vec<(&'a str, Option<Size>)>> {
        let shape = |name: &str| self.value(name)?.shape.as_ref();
        let length = |axis: i64| {
            let data = shape(node.input.first()?)?;
            Some(data[from_front(axis, data.len())?].clone()).filter(Size::is_computable)
        };
        match &*node.op_type {
            "Gather" | "GatherElements" | "Scatter" | "ScatterElements" => {
                Some(vec![(node.input.get(1)?, length(node.int("axis").unwrap_or(0)))])
            }
            "GatherND" | "ScatterND" => {
                let indices = &**node.input.get(1)?;
                let Some(depth) = shape(indices).and_then(|shape| shape.last()?.fixed()) else {
                    return Some(vec![(indices, None)]);
                };
                // Coordinates that were joined for this purpose are judged one by one.
                let is_column =
                    |part: &String| shape(part).and_then(|shape| shape.last()).is_some_and(|it| it.is(1));
                let maker = self.makers.get(indices).map(|maker| maker.0);
                let joined = maker.filter(|it| {
                    it.op_type == "Concat" && it.input.len() as i64 == depth && it.input.iter().all(is_column)
                });
                let first = node.int("batch_dims").unwrap_or(0);
                let coordinate =
                    |index| (joined.map_or(indices, |it| &*it.input[index as usize]), length(first + index));
                Some((0..depth.min(crate::tensor::MAX_RANK as i64)).map(coordinate).collect())
            }
            _ => Some(Vec::new()),
        }
    }

    /// What an integer tensor must stay within.
    fn range_for(&self, name: &str) -> Option<Demand> {
        let datatype = self.integer_type(name)?;
        if datatype.width() < Some(size_of::<i32>()) {
            let computed = self.makers.contains_key(name) && !self.weights.contains_key(name);
            let because = format!("OpenVINO would not wrap {datatype} around");
            return computed.then(|| Demand::Within(Interval::of_type(datatype), because));
        }
        let (limit, because) = match self.rounded_by.get(name) {
            Some(operator) => (
                Interval::new(-FP32_HOLDS, FP32_HOLDS),
                format!("OpenVINO's {operator} is exact only up to {FP32_HOLDS}"),
            ),
            None => (Interval::of_type(DataType::Int32), "OpenVINO computes with 32-bit integers".into()),
        };
        Some(Demand::Within(limit.meet(Interval::of_type(datatype)), because))
    }

    fn formula(&self, name: &str) -> (Formula, Vec<&'a str>) {
        let value = self.value(name);
        let leaf = |formula| (formula, Vec::new());
        let maker = self.makers.get(name).copied();
        if let Some(sizes) =
            value.and_then(Value::sizes).filter(|sizes| sizes.iter().all(Size::is_computable))
        {
            return leaf(Formula::Sizes(sizes.to_vec()));
        }
        if let Some(tensor) = self.weights.get(name).copied().or(maker.and_then(|it| constant(it.0)).as_ref())
        {
            return leaf(Formula::Fixed(Interval::of_constant(tensor)));
        }
        if let Some(slot) = self.inputs.iter().position(|input| input.name == name) {
            return leaf(Formula::Input(slot));
        }
        let ruled = maker.and_then(|(node, output)| {
            let (formula, operands) = Formula::of(&self.trace, node, output)?;
            Some((
                formula,
                operands
                    .iter()
                    .map(|&index| node.input.get(index).map(String::as_str))
                    .collect::<Option<_>>()?,
            ))
        });
        let datatype = value.and_then(|value| value.datatype);
        let computes = maker.is_some_and(|it| {
            it.0.op_type.starts_with("Reduce")
                || it.0.op_type.starts_with("Bit")
                || matches!(&*it.0.op_type, "MatMul" | "Gemm" | "Einsum")
        });
        ruled.unwrap_or_else(|| {
            leaf(Formula::Fixed(match datatype {
                // Quantising and resizing saturate in every engine.
                Some(datatype) if datatype.width() == Some(1) && !computes => Interval::of_type(datatype),
                // A count of things that were found, or a place among them.
                Some(DataType::Int64) if self.found.contains(name) && !computes => {
                    Interval::new(0.0, u16::MAX.into())
                }
                _ => Interval::ANY,
            }))
        })
    }

    /// `names` are all tensors, each after its operands. Only those that a check needs are kept.
    fn finish(self, names: &[&'a str]) -> IntegerGuard {
        let mut needed: HashSet<&str> = self.wanted.iter().map(|wanted| wanted.0).collect();
        let mut formulas = Vec::new();
        for &name in names.iter().rev() {
            if needed.contains(name) {
                let (formula, operands) = self.formula(name);
                needed.extend(&operands);
                formulas.push((name, formula, operands));
            }
        }
        // What nothing makes, as in a graph with a cycle, may be anything.
        let (mut tensors, mut places) = (vec![(Formula::Fixed(Interval::ANY), Vec::new())], HashMap::new());
        for (name, formula, operands) in formulas.into_iter().rev() {
            tensors.push((
                formula,
                operands.iter().map(|name| places.get(name).copied().unwrap_or(0)).collect(),
            ));
            places.insert(name, tensors.len() - 1);
        }
        let check = |(name, demand): (&str, Demand)| {
            let subject =
                match self.makers.get(name).filter(|_| self.trace.values.get(name).is_some_and(|it| it.live))
                {
                    Some((node, _)) => format!("'{name}', which {} computes, could reach", node.op_type),
                    None => format!("'{name}' holds"),
                };
            Check { tensor: places.get(name).copied().unwrap_or(0), subject, demand }
        };
        let checks = self.wanted.into_iter().map(check).collect();
        IntegerGuard { symbols: self.trace.symbols, tensors, checks }
    }
}
