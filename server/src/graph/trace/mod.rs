//! Follows shapes, and the rows of a batch, through a graph. Whatever no rule covers is left unproved.

mod classical;
mod elementwise;
mod fused;
mod indexing;
mod layers;
mod layout;
mod rules;
mod step;
mod value;

use std::collections::HashMap;
use std::rc::Rc;

use baton_proto::onnx::{GraphProto, NodeProto};

use self::step::Step;
pub use self::step::from_front;
pub use self::value::{Cause, Holds, Obstacle, Rows, Value};
use super::node::{Node, constant};
use super::size::{Size, Symbols};
use super::{Parsed, Port};

/// No tensor has more dimensions or symbols in one dimension, so a graph that squares its sizes over and over
/// cannot make this slow.
const MOST_PARTS: usize = 64;

pub struct Trace<'a> {
    pub values: HashMap<&'a str, Value>,
    pub symbols: Symbols,
    /// Dimensions that must have a certain size for the graph to run.
    pub demands: Vec<(Size, i64)>,
    model: &'a Parsed,
}

impl<'a> Trace<'a> {
    /// Takes the first axis of every required input as the batch.
    pub fn of_rows(model: &'a Parsed, inputs: &'a [Port]) -> Self {
        Self::run(model, inputs, |port, shape| match (shape.first_mut(), port.shape.as_deref()) {
            (Some(first), Some([-1, ..])) => {
                *first = Size::batch();
                Rows::along(0)
            }
            _ => unproved(Cause::NoBatchAxis, format!("input '{}'", port.name)),
        })
    }

    /// Assumes nothing about the inputs. A value is shared here if no request's values reach it.
    pub fn of_shapes(model: &'a Parsed, inputs: &'a [Port]) -> Self {
        Self::run(model, inputs, |port, _| unproved(Cause::NoBatchAxis, port.name.clone()))
    }

    fn run(model: &'a Parsed, inputs: &'a [Port], rows: impl Fn(&Port, &mut [Size]) -> Rows) -> Self {
        let mut trace =
            Self { values: HashMap::new(), symbols: Symbols::default(), demands: Vec::new(), model };
        for (slot, port) in inputs.iter().enumerate().filter(|(_, port)| !port.optional) {
            let size = |(axis, &size): (usize, &i64)| {
                if size < 0 { trace.symbols.input(slot, axis) } else { size.into() }
            };
            let mut shape: Option<Vec<_>> =
                port.shape.as_ref().map(|shape| shape.iter().enumerate().map(size).collect());
            let rows = rows(port, shape.as_deref_mut().unwrap_or_default());
            let value =
                Value { shape, datatype: Some(port.datatype), rows, holds: Holds::Anything, live: true };
            trace.values.insert(&port.name, value);
        }
        trace.walk(&model.graph);
        trace
    }

    fn walk(&mut self, graph: &'a GraphProto) {
        self.values.extend(graph.initializer.iter().map(|tensor| (&*tensor.name, Value::constant(tensor))));
        for node in &graph.node {
            let outputs = match (constant(node), node.standard()) {
                (Some(tensor), _) => Some(vec![Value::constant(&tensor)]),
                (_, Some("If")) => self.settled_branch(node),
                (_, Some("Scan")) => self.scan(node),
                _ => None,
            };
            let outputs = outputs.unwrap_or_else(|| self.apply_rule(node));
            self.values.extend(node.output.iter().map(String::as_str).zip(outputs));
        }
    }

    fn apply_rule(&mut self, node: &'a NodeProto) -> Vec<Value> {
        let place = || match &*node.name {
            "" => format!("{} operator", node.op_type),
            name => format!("{} operator '{name}'", node.op_type),
        };
        let undefined = node.input.iter().any(|name| !name.is_empty() && !self.values.contains_key(&**name));
        let operands =
            node.input.iter().map(|name| self.values.get(&**name).filter(|_| !name.is_empty())).collect();
        let (symbols, demands) = (&mut self.symbols, &mut self.demands);
        let mut step = Step { node, opset: self.model.opset, operands, symbols, demands };
        let covered = !undefined && !self.model.defines(node);
        let mut ruled = covered.then(|| rules::apply(&mut step)).flatten().unwrap_or_default().into_iter();

        let operands = || step.operands.iter().flatten();
        let inherited = operands().find(|operand| matches!(operand.rows, Rows::Unproved(_)));
        let shared = covered && rules::is_pure(&step) && operands().all(|operand| operand.is_shared());
        let live = !shared || operands().any(|operand| operand.live);
        let value = |index| {
            let output =
                ruled.next().filter(|output| is_modest(&output.shape) && is_modest(output.holds.sizes()));
            let rows = match output.as_ref().map(|output| (&output.rows, output.rows.fit(&output.shape))) {
                Some((rows @ (Rows::Shared | Rows::Along { .. }), true)) => rows.clone(),
                _ if let Some(operand) = inherited => operand.rows.clone(),
                Some((Rows::Unproved(obstacle), _)) => unproved(obstacle.cause, place()),
                Some(_) => unproved(Cause::MixesRows, place()),
                None if shared => Rows::Shared,
                None => unproved(Cause::NoRule, place()),
            };
            let (shape, holds) = output.map(|output| (output.shape, output.holds)).unzip();
            let holds = holds.filter(|_| !matches!(rows, Rows::Unproved(_))).unwrap_or_default();
            Value { shape, datatype: rules::datatype_of(&step, index), rows, holds, live }
        };
        (0..node.output.len()).map(value).collect()
    }

    /// The outputs of a subgraph, given its inputs. Its names hide the outer ones only while it is followed.
    fn enter(&mut self, graph: &'a GraphProto, inputs: Vec<Value>) -> Option<Vec<Value>> {
        let inputs = graph.input.iter().map(|input| &*input.name).zip(inputs).collect::<Vec<_>>();
        let produced = graph.node.iter().flat_map(|node| &node.output);
        let names = produced.chain(graph.initializer.iter().map(|tensor| &tensor.name)).map(String::as_str);
        let names = names.chain(inputs.iter().map(|input| input.0));
        let hidden: Vec<_> = names.filter_map(|name| Some((name, self.values.get(name)?.clone()))).collect();
        self.values.extend(inputs);
        self.walk(graph);
        let outputs = graph.output.iter().map(|output| self.values.get(&*output.name).cloned()).collect();
        self.values.extend(hidden);
        outputs
    }

    /// An `If` whose condition is known at load.
    fn settled_branch(&mut self, node: &'a NodeProto) -> Option<Vec<Value>> {
        let condition = self.values.get(&**node.input.first()?)?.sizes()?.first()?.fixed()?;
        self.enter(
            node.find(if condition != 0 { "then_branch" } else { "else_branch" })?.g.as_ref()?,
            Vec::new(),
        )
    }

    /// A `Scan` down the first axis of shared tensors, whose state keeps its form. Nearest neighbours use one.
    fn scan(&mut self, node: &'a NodeProto) -> Option<Vec<Value>> {
        let plain = |name| node.ints(name).unwrap_or_default().iter().all(|&axis| axis == 0);
        let operands = node.input.iter().map(|name| self.values.get(&**name).cloned());
        let mut inputs: Vec<_> = operands.collect::<Option<_>>()?;
        let states = inputs.len().checked_sub(usize::try_from(node.int("num_scan_inputs")?).ok()?)?;
        let length = inputs.get(states)?.shape.as_ref()?.first()?.clone();
        if self.model.opset < 9 || !plain("scan_input_axes") || !plain("scan_output_axes") {
            return None;
        }
        for (index, input) in inputs.iter_mut().enumerate() {
            if input.holds.depends_on_batch() || (index >= states && input.rows != Rows::Shared) {
                return None;
            }
            input.holds = Holds::Anything;
            input.shape = Some(input.shape.as_ref()?.get(usize::from(index >= states)..)?.to_vec());
        }
        let mut outputs = self.enter(node.find("body")?.g.as_ref()?, inputs.clone())?;
        for (index, output) in outputs.iter_mut().enumerate() {
            let changes = |state: &Value| (&state.shape, &state.rows) != (&output.shape, &output.rows);
            if output.holds.depends_on_batch() || inputs[..states].get(index).is_some_and(changes) {
                return None;
            }
            output.holds = Holds::Anything;
            if index >= states {
                output.shape.as_mut()?.insert(0, length.clone());
                if let Rows::Along { axis, .. } = &mut output.rows {
                    *axis += 1;
                }
            }
        }
        Some(outputs)
    }
}

fn is_modest(sizes: &[Size]) -> bool {
    sizes.len() <= MOST_PARTS && sizes.iter().all(|size| size.degree() <= MOST_PARTS)
}

fn unproved(cause: Cause, place: String) -> Rows {
    Rows::Unproved(Obstacle { cause, place: Some(Rc::from(place)) })
}
