//! Classify and Regress: one run over a list of examples, with an output read as scores or as values.

use baton_proto::tensorflow::serving::inference_result::Result as Outcome;
use baton_proto::tensorflow::serving::{
    Class, ClassificationResult, Classifications, Regression, RegressionResult,
};

use super::examples::Examples;
use super::{expand, names};
use crate::api::Call;
use crate::api::body::check_size;
use crate::inference::{Error, Request, RequestedOutput, Response};
use crate::lifecycle::{Resolved, Servable};
use crate::tensor::{Number, Tensor, with_number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Classify,
    Regress,
}

impl Method {
    pub fn from_name(name: &str) -> Result<Self, Error> {
        match name {
            "tensorflow/serving/classify" => Ok(Self::Classify),
            "tensorflow/serving/regress" => Ok(Self::Regress),
            _ => Err(Error::invalid(format!(
                "method_name '{name}' is neither tensorflow/serving/classify nor tensorflow/serving/regress"
            ))),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    method: Method,
    output: usize,
}

impl Task {
    /// The output is the one that `signature` names, or one with the method's usual name, or the only one
    /// of floating-point numbers.
    pub fn new(servable: &Servable, method: Method, signature: &str) -> Result<Self, Error> {
        let outputs = &servable.interface.outputs;
        let usual = match method {
            Method::Classify => "scores",
            Method::Regress => "outputs",
        };
        let floats: Vec<_> = (0..outputs.len()).filter(|&index| outputs[index].datatype.is_float()).collect();
        let named = names::signature(servable, signature)?.or_else(|| names::find(outputs, usual));
        match (named, &floats[..]) {
            (Some(output), _) if floats.contains(&output) => Ok(Self { method, output }),
            (None, &[output]) => Ok(Self { method, output }),
            _ => {
                let floats: Vec<_> = floats.iter().map(|&index| names::alias(outputs, index)).collect();
                Err(Error::invalid(format!(
                    "signature_name must name one of the floating-point outputs, {floats:?}"
                )))
            }
        }
    }
}

/// The tasks' outcomes in order, passed through `write` on a worker if they are large.
pub async fn run<T: Send + 'static>(
    call: &mut Call,
    resolved: Resolved,
    examples: Examples,
    tasks: Vec<Task>,
    write: impl FnOnce(Vec<Outcome>) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (servable, count) = (resolved.servable.clone(), examples.count());
    let request = |task: &Task| RequestedOutput {
        name: servable.interface.outputs[task.output].name.clone(),
        classes: None,
    };
    let outputs = tasks.iter().map(request).collect();
    let inputs =
        expand(call, examples.growth(), move || examples.into_inputs(&servable.interface.inputs)).await?;
    let response = call.submit(resolved, Request { inputs, outputs, ..Request::default() }).await?;

    // Each score becomes a `Class` with its own copy of a label.
    let class_bytes = |output| 2 * (size_of::<Class>() + response.field(output).longest_label);
    let size = response.outputs.iter().map(|output| output.tensor.len() * class_bytes(output)).sum();
    check_size(call.api, size).map_err(|error| error.within("with a label for each score"))?;
    let present =
        move || write(tasks.iter().map(|task| outcome(task, &response, count)).collect::<Result<_, _>>()?);
    call.write(size, present).await?
}

fn outcome(task: &Task, response: &Response, examples: usize) -> Result<Outcome, Error> {
    let output =
        response.outputs.iter().find(|output| output.field == task.output).expect("it was requested");
    let (field, tensor) = (response.field(output), &output.tensor);
    let misfit = |wanted: &str| {
        let (name, shape) = (&field.name, tensor.shape());
        Error::invalid(format!(
            "output '{name}' has shape {shape:?}, not {wanted} for each of {examples} examples"
        ))
    };
    let (values, has_rows) = (floats(tensor), tensor.rows() == Some(examples) && !tensor.is_empty());
    match task.method {
        Method::Classify if has_rows && tensor.shape().len() <= 2 => {
            let labels = field.labels.as_deref().unwrap_or_default();
            let class = |(index, &score): (usize, &f32)| Class {
                label: labels.get(index).cloned().unwrap_or_default(),
                score,
            };
            let row =
                |scores: &[f32]| Classifications { classes: scores.iter().enumerate().map(class).collect() };
            let classifications = values.chunks(values.len() / examples).map(row).collect();
            Ok(Outcome::ClassificationResult(ClassificationResult { classifications }))
        }
        Method::Regress if has_rows && values.len() == examples => {
            let regressions = values.into_iter().map(|value| Regression { value }).collect();
            Ok(Outcome::RegressionResult(RegressionResult { regressions }))
        }
        Method::Classify => Err(misfit("a row of scores")),
        Method::Regress => Err(misfit("one value")),
    }
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    with_number!(tensor.datatype(),
        T => tensor.values::<T>().iter().map(|&value| Number::to_f64(value) as f32).collect(),
        _ => Vec::new(),
    )
}
