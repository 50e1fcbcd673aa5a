//! How much memory a run takes, from the shapes of its inputs.

use std::collections::{BTreeMap, HashMap};

use super::Parsed;
use super::node::nested;
use super::size::{Size, Symbols};
use super::trace::{Trace, Value};

/// An engine keeps each string, and each score of a ZipMap, as an object of its own.
const OBJECT_BYTES: i64 = 64;
/// Past this many peaks that shapes could make the highest, they are joined into one above them all.
const MOST_PEAKS: usize = 64;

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
    /// Whether a run makes strings or maps, which an engine keeps outside its tensors' memory.
    pub makes_objects: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    /// The most that is held at once, the answer included.
    pub peak: usize,
    pub answer: usize,
}

impl Footprint {
    pub(super) fn of(model: &Parsed, trace: Trace) -> Self {
        let (graph, mut footprint) = (&model.graph, Self::default());
        let mut last_use = HashMap::new();
        for (index, node) in graph.node.iter().enumerate() {
            last_use.extend(nested([node]).into_iter().flat_map(|it| &it.input).map(|name| (&**name, index)));
        }
        last_use.extend(graph.output.iter().map(|output| (&*output.name, usize::MAX)));

        let (mut held, mut counts) = (Sum::default(), HashMap::<&str, Size>::new());
        let mut freed_after = HashMap::<usize, Vec<Size>>::new();
        for (index, node) in graph.node.iter().enumerate() {
            for name in node.output.iter().filter(|name| !name.is_empty()) {
                let Some(value) = trace.values.get(&**name).filter(|value| value.live) else { continue };
                // Where its shape is not known, a tensor is taken to be as large as what it was made of.
                let source = |name: &String| {
                    let own = trace.values.get(&**name).filter(|value| value.live).and_then(element_count);
                    own.or_else(|| counts.get(&**name).cloned())
                };
                let Some(count) = element_count(value).or_else(|| node.input.iter().find_map(source)) else {
                    continue;
                };
                let width = width(value).filter(|_| node.op_type != "ZipMap");
                footprint.makes_objects |= width.is_none();
                let bytes = count.times(&width.unwrap_or(OBJECT_BYTES).into());
                held.add(&bytes, 1);
                freed_after.entry(last_use.get(&**name).map_or(index, |&last| last)).or_default().push(bytes);
                counts.insert(name, count);
            }
            footprint.note_peak(&held);
            freed_after.remove(&index).into_iter().flatten().for_each(|bytes| held.add(&bytes, -1));
        }
        for output in &graph.output {
            let (value, mut sum) = (trace.values.get(&*output.name), Sum::default());
            if let Some((count, width)) = value.and_then(|value| element_count(value).zip(width(value))) {
                sum.add(&count.times(&width.into()), 1);
            }
            footprint.outputs.push(sum);
        }
        Self { symbols: trace.symbols, ..footprint }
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

    /// For a run that gives `outputs`, given the size of an input's axis.
    pub fn estimate(&self, input: impl Fn(usize, usize) -> i64, outputs: &[usize]) -> Estimate {
        let settled = self.symbols.settle(input);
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
