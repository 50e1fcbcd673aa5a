//! How much memory a run takes, from the shapes of its inputs and the lengths of their strings.

use std::collections::{BTreeMap, HashMap};

use baton_proto::onnx::{NodeProto, TensorProto};

use super::Parsed;
use super::node::{Node, nested};
use super::size::{Size, Symbols};
use super::trace::{Trace, Value};
use crate::tensor::{DataType, Tensor};

/// An engine keeps each string, and each score of a ZipMap, as an object of its own.
const OBJECT_BYTES: i64 = 48;
/// Past this many peaks that shapes could make the highest, they are joined into one above them all.
const MOST_PEAKS: usize = 64;
/// An input that is none, whose two axes stand for the mean and the greatest length of the request's strings.
const TEXT: usize = usize::MAX;

/// Bytes, as the factor of each product of symbols.
#[derive(Clone, Debug, Default)]
struct Sum(BTreeMap<Size, i64>);

/// What the graph as written holds at once. An engine that fuses operators holds less, and one that lays
/// tensors out anew holds more.
#[derive(Debug, Default)]
pub struct Footprint {
    symbols: Symbols,
    peaks: Vec<Sum>,
    /// Empty for an output whose size the shapes do not settle.
    outputs: Vec<Sum>,
    /// Whether an engine keeps some of it outside its tensors' memory, as it does strings and maps.
    pub beyond_tensors: bool,
    /// An operator whose output could have any shape at all.
    pub shapeless: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    /// The most that is held at once, the answer included.
    pub peak: usize,
    pub answer: usize,
}

/// One tensor's size.
#[derive(Clone)]
struct Extent {
    elements: Size,
    /// The length of each string.
    text: Size,
}

struct Tally<'a> {
    trace: Trace<'a>,
    extents: HashMap<&'a str, Extent>,
}

impl Footprint {
    pub(super) fn of<'a>(model: &'a Parsed, trace: Trace<'a>) -> Self {
        let (graph, mut footprint) = (&model.graph, Self::default());
        let mut last_use = HashMap::new();
        for (index, node) in graph.node.iter().enumerate() {
            last_use.extend(nested([node]).into_iter().flat_map(|it| &it.input).map(|name| (&**name, index)));
        }
        last_use.extend(graph.output.iter().map(|output| (&*output.name, usize::MAX)));

        let mut tally = Tally::new(model, trace);
        let (mut held, mut freed_after) = (Sum::default(), HashMap::<usize, Vec<Size>>::new());
        for (index, node) in graph.node.iter().enumerate() {
            let mut taken = Vec::from_iter(tally.working_bytes(node).map(|bytes| (bytes, index)));
            footprint.beyond_tensors |= !taken.is_empty();
            for name in node.output.iter().filter(|name| !name.is_empty()) {
                let Some((extent, value)) = tally.measure(node, name).filter(|(_, value)| value.live) else {
                    continue;
                };
                if value.shape.is_none() {
                    footprint.shapeless.get_or_insert_with(|| node.op_type.clone());
                }
                let width = width(value).filter(|_| node.op_type != "ZipMap");
                footprint.beyond_tensors |= width.is_none();
                let widths = [width.unwrap_or(OBJECT_BYTES).into(), extent.text];
                let until = last_use.get(&**name).map_or(index, |&last| last);
                taken.extend(widths.map(|width| (extent.elements.times(&width), until)));
            }
            for (bytes, until) in taken {
                held.add(&bytes, 1);
                freed_after.entry(until).or_default().push(bytes);
            }
            footprint.note_peak(&held);
            freed_after.remove(&index).into_iter().flatten().for_each(|bytes| held.add(&bytes, -1));
        }
        for output in &graph.output {
            let (value, mut sum) = (tally.trace.values.get(&*output.name), Sum::default());
            if let Some((count, width)) = value.and_then(|value| element_count(value).zip(width(value))) {
                sum.add(&count.times(&width.into()), 1);
            }
            footprint.outputs.push(sum);
        }
        Self { symbols: tally.trace.symbols, ..footprint }
    }

    fn note_peak(&mut self, held: &Sum) {
        if self.peaks.iter().any(|peak| peak.covers(held)) {
            return;
        }
        self.peaks.retain(|peak| !held.covers(peak));
        self.peaks.push(held.clone());
        if self.peaks.len() > MOST_PEAKS {
            let mut joined = Sum::default();
            for (term, factor) in self.peaks.drain(..).flat_map(|peak| peak.0) {
                joined.0.entry(term).and_modify(|most| *most = factor.max(*most)).or_insert(factor);
            }
            self.peaks.push(joined);
        }
    }

    /// For a run on `inputs` that gives `outputs`; or, with `one_row`, for each of their rows.
    pub fn estimate(&self, inputs: &[Option<Tensor>], outputs: &[usize], one_row: bool) -> Estimate {
        let texts = || inputs.iter().flatten().filter(|input| input.datatype() == DataType::Bytes);
        let settled = self.symbols.settle(|slot, axis| match (slot, axis, inputs.get(slot)) {
            (TEXT, 0, _) => {
                texts().map(|text| text.data().len() / text.len().max(1)).max().unwrap_or(0) as i64
            }
            (TEXT, ..) => texts().flat_map(Tensor::strings).map(<[u8]>::len).max().unwrap_or(0) as i64,
            (_, _, Some(Some(input))) if axis > 0 || !one_row => {
                input.shape().get(axis).copied().unwrap_or(1)
            }
            _ => 1,
        });
        let bytes = |sum: &Sum| {
            let terms = sum.0.iter().map(|(term, factor)| settled.of(term).saturating_mul(*factor).max(0));
            terms.fold(0, i64::saturating_add) as usize
        };
        let answer = outputs
            .iter()
            .filter_map(|&index| self.outputs.get(index))
            .map(bytes)
            .fold(0, usize::saturating_add);
        Estimate { peak: self.peaks.iter().map(bytes).fold(answer, usize::max), answer }
    }
}

impl<'a> Tally<'a> {
    fn new(model: &'a Parsed, mut trace: Trace<'a>) -> Self {
        let mut extents = HashMap::new();
        let weights =
            model.graph.initializer.iter().map(|tensor| (&*tensor.name, Some(longest_string(tensor))));
        for (name, length) in model.graph.input.iter().map(|input| (&*input.name, None)).chain(weights) {
            let Some(value) = trace.values.get(name) else { continue };
            let text = match length {
                None if width(value).is_none() => trace.symbols.input(TEXT, 0),
                length => length.unwrap_or(0).into(),
            };
            extents.insert(name, Extent { elements: element_count(value).unwrap_or(1.into()), text });
        }
        Self { trace, extents }
    }

    /// Where its shape is not known, a tensor is taken to be as large as the first operand that varies.
    fn measure(&mut self, node: &NodeProto, name: &'a str) -> Option<(Extent, &Value)> {
        let Trace { values, symbols, .. } = &mut self.trace;
        let value = values.get(name)?;
        let operands =
            || node.input.iter().filter_map(|name| Some((values.get(&**name)?, self.extents.get(&**name)?)));
        let source = || operands().find(|(value, _)| value.live).map(|(_, extent)| extent.elements.clone());
        let mut extent =
            Extent { elements: element_count(value).or_else(source).unwrap_or(1.into()), text: 0.into() };
        if node.op_type == "Tokenizer" {
            // Every text is padded to the most tokens that any has.
            let longest = symbols.input(TEXT, 1);
            extent.elements = extent.elements.times(&symbols.quotient(&longest, &2.into()));
        } else if width(value).is_none() {
            let listed = node.attribute.iter().flat_map(|it| {
                it.strings.iter().map(|text| text.len() as i64).chain(it.t.as_ref().map(longest_string))
            });
            let own = Size::from(listed.max().unwrap_or(0));
            extent.text =
                operands().fold(own, |longest, (_, extent)| symbols.greatest(&longest, &extent.text));
        }
        self.extents.insert(name, extent.clone());
        Some((extent, value))
    }

    /// A support vector machine compares every row with every vector before it sums them.
    fn working_bytes(&self, node: &NodeProto) -> Option<Size> {
        let vectors =
            node.int("n_supports").or_else(|| Some(node.ints("vectors_per_class")?.iter().sum()))?;
        let rows = self.trace.values.get(&**node.input.first()?)?.shape.as_ref()?.first()?;
        Some(rows.times(&(vectors * size_of::<f32>() as i64).into()))
    }
}

impl Sum {
    fn add(&mut self, bytes: &Size, times: i64) {
        let (factor, term) = bytes.split();
        let total = self.0.remove(&term).unwrap_or(0).saturating_add(factor.saturating_mul(times));
        self.0.extend((total != 0).then_some((term, total)));
    }

    fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|(term, factor)| self.0.get(term).is_some_and(|own| own >= factor))
    }
}

fn element_count(value: &Value) -> Option<Size> {
    Some(Size::product(value.shape.as_ref()?)).filter(Size::is_computable)
}

/// `None` for strings.
fn width(value: &Value) -> Option<i64> {
    value.datatype.map_or(Some(size_of::<f32>()), |datatype| datatype.width()).map(|width| width as i64)
}

fn longest_string(tensor: &TensorProto) -> i64 {
    tensor.string_data.iter().map(|text| text.len() as i64).max().unwrap_or(0)
}
