//! Checking a request against a version's interface.

use std::time::Duration;

use baton_proto::inference::model_config::SchedulingChoice;
use baton_proto::inference::model_queue_policy::TimeoutAction;
use smallvec::{SmallVec, smallvec};

use super::{Classes, Error, Input, Request, RequestedOutput};
use crate::engine::Inputs;
use crate::lifecycle::Servable;
use crate::lifecycle::interface::{Field, Interface};
use crate::scheduler::Work;
use crate::tensor::json::element_text_size;
use crate::tensor::{DataType, Tensor};

pub struct Bound {
    pub work: Work,
    /// One for each of the work's outputs.
    pub selections: SmallVec<[Selection; 2]>,
    /// Something odd about the inputs, which makes a failed run the caller's mistake.
    pub suspicion: Option<String>,
}

#[derive(Clone)]
pub struct Selection {
    pub field: usize,
    pub requested: Option<usize>,
    pub classes: Option<Classes>,
}

pub fn bind(servable: &Servable, mut request: Request) -> Result<Bound, Error> {
    let interface = &servable.interface;
    apply_queue_defaults(servable, &mut request);
    let mut inputs = place_inputs(interface, request.inputs)?;
    check_batch_size(interface, &inputs)?;
    let rows = servable.independent_rows.then(|| count_rows(interface, &inputs)).flatten();
    let suspicion = conflicting_dimensions(interface, &inputs);
    for (field, input) in
        interface.inputs.iter().zip(&mut inputs).filter(|(field, _)| field.reshape.is_some())
    {
        *input = input.take().map(|tensor| field.convert(tensor)).transpose()?;
    }
    let selections = select_outputs(interface, &request.outputs)?;
    let outputs = selections.iter().map(|selection| interface.outputs[selection.field].slot).collect();
    let work = Work {
        inputs,
        outputs,
        rows,
        deadline: request.deadline,
        priority: request.priority.unwrap_or(u64::MAX),
        request_bytes: request.charged_bytes,
        text_growth: if request.answered_as_text { text_growth(interface, &selections) } else { 0.0 },
    };
    Ok(Bound { work, selections, suspicion })
}

fn apply_queue_defaults(servable: &Servable, request: &mut Request) {
    let scheduling = servable.bundle.config.as_ref().and_then(|config| config.scheduling_choice.as_ref());
    let Some(SchedulingChoice::DynamicBatching(queue)) = scheduling else { return };
    request.priority = request.priority.or(Some(queue.default_priority_level).filter(|&level| level > 0));
    let policy = request.priority.and_then(|level| queue.priority_queue_policy.get(&level));
    if let Some(policy) = policy.or(queue.default_queue_policy.as_ref())
        && policy.default_timeout_microseconds > 0
        && policy.timeout_action() == TimeoutAction::Reject
    {
        request.limit_time(Duration::from_micros(policy.default_timeout_microseconds));
    }
}

fn place_inputs(interface: &Interface, inputs: Vec<Input>) -> Result<Inputs, Error> {
    let mut slots: Inputs = smallvec![None; interface.inputs.len()];
    for Input { name, tensor } in inputs {
        let Some(position) = interface.inputs.position(&name) else {
            let known: Vec<_> = interface.required_inputs().map(|field| &field.name).collect();
            return Err(Error::invalid(format!("unknown input '{name}'; the model takes {known:?}")));
        };
        check_input(&interface.inputs[position], &tensor)?;
        if slots[position].replace(tensor).is_some() {
            return Err(Error::invalid(format!("input '{name}' is given twice")));
        }
    }
    match interface.inputs.iter().zip(&slots).find(|(field, slot)| slot.is_none() && !field.optional) {
        Some((field, _)) => Err(Error::invalid(format!("input '{}' is missing from 'inputs'", field.name))),
        None => Ok(slots),
    }
}

fn check_input(field: &Field, tensor: &Tensor) -> Result<(), Error> {
    let Field { name, datatype, .. } = field;
    if tensor.datatype() != *datatype {
        let found = tensor.datatype();
        return Err(Error::invalid(format!(
            "input '{name}' has datatype {found}, but the model takes {datatype}"
        )));
    }
    if !field.accepts(tensor.shape()) {
        let (found, shape) = (tensor.shape(), field.shape.as_deref().unwrap_or_default());
        return Err(Error::invalid(format!(
            "input '{name}' has shape {found:?}, but the model takes {shape:?}"
        )));
    }
    Ok(())
}

fn check_batch_size(interface: &Interface, inputs: &Inputs) -> Result<(), Error> {
    let Some(limit) = interface.max_batch_size else { return Ok(()) };
    let required = interface.inputs.iter().zip(inputs).filter(|(field, _)| !field.optional);
    let mut given = required.filter_map(|(field, input)| Some((&field.name, input.as_ref()?.rows())));
    let Some((first, Some(rows))) = given.next() else { return Ok(()) };
    if !(1..=limit).contains(&rows) {
        return Err(Error::invalid(format!(
            "the shape of input '{first}' has a batch size of {rows}; it must be from 1 to the max_batch_size of {limit}"
        )));
    }
    match given.find(|(_, own)| *own != Some(rows)) {
        Some((other, _)) => {
            Err(Error::invalid(format!("the shapes of inputs '{first}' and '{other}' differ in batch size")))
        }
        None => Ok(()),
    }
}

/// `None` for a request that the proof does not cover: one that overrides a default, has an empty tensor, or whose
/// first dimensions differ, as for one query against many documents.
fn count_rows(interface: &Interface, inputs: &Inputs) -> Option<usize> {
    let given =
        interface.inputs.iter().zip(inputs).filter_map(|(field, input)| Some((field, input.as_ref()?)));
    let mut counts =
        given.map(|(field, input)| input.rows().filter(|_| !field.optional && !input.is_empty()));
    let rows = counts.next()?;
    rows.filter(|_| counts.all(|other| other == rows))
}

/// The least that the answer grows by when it is written as JSON.
fn text_growth(interface: &Interface, selections: &[Selection]) -> f32 {
    let growth = |selection: &Selection| {
        let datatype = interface.outputs[selection.field].datatype;
        let width = datatype.width().filter(|_| selection.classes.is_none());
        width.map_or(0.0, |width| element_text_size(datatype) as f32 / width as f32)
    };
    selections.iter().map(growth).reduce(f32::min).unwrap_or(0.0)
}

/// Exporters reuse a dimension's name loosely, so a conflict is no reason to refuse; it only explains a failure.
fn conflicting_dimensions(interface: &Interface, inputs: &Inputs) -> Option<String> {
    if inputs.len() < 2 {
        return None;
    }
    let mut seen = SmallVec::<[(&str, i64, &str); 4]>::new();
    for (field, tensor) in
        interface.inputs.iter().zip(inputs).filter_map(|(field, input)| Some((field, input.as_ref()?)))
    {
        for (symbol, &size) in
            field.symbols.iter().zip(tensor.shape()).filter(|(symbol, _)| !symbol.is_empty())
        {
            match seen.iter().find(|known| known.0 == symbol) {
                Some(&(_, known, other)) if known != size => {
                    let name = &field.name;
                    return Some(format!(
                        "dimension '{symbol}' is {known} in input '{other}' but {size} in input '{name}'"
                    ));
                }
                None if seen.len() < seen.inline_size() => seen.push((symbol, size, &field.name)),
                _ => {}
            }
        }
    }
    None
}

fn select_outputs(
    interface: &Interface,
    requested: &[RequestedOutput],
) -> Result<SmallVec<[Selection; 2]>, Error> {
    if requested.is_empty() {
        return Ok((0..interface.outputs.len())
            .map(|field| Selection { field, requested: None, classes: None })
            .collect());
    }
    let mut selections = SmallVec::<[Selection; 2]>::new();
    for (index, RequestedOutput { name, classes }) in requested.iter().enumerate() {
        let Some(field) = interface.outputs.position(name) else {
            return Err(Error::invalid(format!(
                "unknown output '{name}'; the model has {:?}",
                interface.outputs.names()
            )));
        };
        let datatype = interface.outputs[field].datatype;
        if classes.is_some() && matches!(datatype, DataType::Bool | DataType::Bytes) {
            return Err(Error::invalid(format!(
                "output '{name}' is {datatype}, and classification needs numbers"
            )));
        }
        match selections.iter().find(|selection| selection.field == field) {
            None => selections.push(Selection { field, requested: Some(index), classes: *classes }),
            Some(earlier) if earlier.classes == *classes => {}
            Some(_) => {
                return Err(Error::invalid(format!(
                    "output '{name}' is listed twice, with different classification"
                )));
            }
        }
    }
    Ok(selections)
}
