//! What a check found, as text for a person.

use std::time::Duration;

use baton_rollout::{Device, Precision, Shadow, TensorSignature};
use bytesize::ByteSize;
use serde::Serialize;
use serde_json::json;

use super::compare::{self, Comparison, Contender};
use super::{Checked, Findings, Labels, Outcome};
use crate::cli::output::{counted, indented, table};

pub fn lines(Checked { name, version, outcome, .. }: &Checked) -> Vec<String> {
    let title = version.map_or(name.clone(), |version| format!("{name} version {version}"));
    match outcome {
        Outcome::Failed(failure) => {
            vec![format!("{title}: {}", failure.reason), format!("  {}", failure.message)]
        }
        Outcome::Loaded(findings) => {
            let mut lines = vec![format!("{title} can be served")];
            lines.extend(indented(table(facts(findings))));
            lines.extend(findings.comparison.iter().flat_map(|it| comparison(it, findings.samples)));
            lines
        }
    }
}

fn facts(findings: &Findings) -> Vec<Vec<String>> {
    let Findings { inputs, outputs, labels, batching, samples, golden_samples, .. } = findings;
    let mut rows = Vec::new();
    let mut add = |heading: &str, text: String| rows.push(vec![heading.to_owned(), text]);
    for (index, line) in table(inputs.iter().chain(outputs).map(tensor)).into_iter().enumerate() {
        add(if index < inputs.len() { "Input" } else { "Output" }, line);
    }
    if labels.is_empty() {
        add("Labels", "none; put a labels.txt beside the model to name its classes".into());
    }
    for alike in labels.chunk_by(|a, b| (a.count, &a.first) == (b.count, &b.first)) {
        let Labels { count, first, .. } = &alike[0];
        let owners = Vec::from_iter(alike.iter().map(|it| &*it.output)).join(", ");
        let owners = if alike.len() == outputs.len() { String::new() } else { format!(" for {owners}") };
        let comma = if first.iter().any(|label| label.contains(',')) { "; " } else { ", " };
        let more = if *count > first.len() { format!("{comma}...") } else { String::new() };
        add("Labels", format!("{count}{owners}: {}{more}", first.join(comma)));
    }
    add("Files", format!("{}, digest {:.12}", ByteSize(findings.file_bytes), findings.digest));
    add("Memory", format!("{}, loaded in {}", ByteSize(findings.memory_bytes), time(findings.load_seconds)));
    let speed = findings.speed.map(|speed| {
        let on = if *samples == 0 { "made-up inputs".into() } else { counted(*samples, "sample") };
        format!(
            "{} a request, on {on} and {}",
            time(speed.seconds_per_request),
            counted(speed.threads, "thread")
        )
    });
    if findings.comparison.is_none() {
        add(
            "Speed",
            speed.unwrap_or("not measured: it rejects made-up inputs, so give it a --sample".into()),
        );
    }
    add(
        "Batching",
        match batching.max_batch_size {
            Some(rows) => format!("yes, up to {}", counted(rows, "row")),
            None => format!("no: {}", batching.why_not.as_deref().unwrap_or_default()),
        },
    );
    if *golden_samples > 0 {
        add("Golden", format!("{} gave the expected answer", counted(*golden_samples, "sample")));
    }
    rows
}

fn tensor(TensorSignature { name, datatype, shape, optional }: &TensorSignature) -> Vec<String> {
    let shape = shape.as_ref().map_or("of any rank".into(), |shape| format!("{shape:?}"));
    vec![name.clone(), format!("{datatype} {shape}{}", if *optional { ", optional" } else { "" })]
}

fn comparison(Comparison { runtimes, recommended }: &Comparison, samples: usize) -> Vec<String> {
    let header = ["RUNTIME", "TIME", "SPEED-UP", "MEMORY", "AGREEMENT", "LARGEST DIFFERENCE"];
    let (mut rows, mut remarks, mut baseline) = (vec![header.map(String::from).into()], Vec::new(), None);
    for Contender { choice, outcome } in runtimes {
        match outcome {
            compare::Outcome::Failed(failure) => {
                rows.push(vec![choice.runtime().name(), "failed".into()]);
                remarks.push(format!("{}: {failure}", choice.runtime().name()));
            }
            compare::Outcome::Ran(score) => rows.push(vec![
                choice.runtime().name(),
                time(score.seconds_per_request),
                format!(
                    "{:.2}x",
                    *baseline.get_or_insert(score.seconds_per_request) / score.seconds_per_request
                ),
                ByteSize(score.memory_bytes).to_string(),
                format!(
                    "{} of {samples}{}",
                    score.agreed,
                    if score.by_top_class { " by top class" } else { "" }
                ),
                if score.largest_difference == 0.0 {
                    "0".into()
                } else {
                    format!("{:.1e}", score.largest_difference)
                },
            ]),
        }
    }
    let lacks_room = |it: &Contender| match &it.outcome {
        compare::Outcome::Ran(score) => score.agreed < samples && !score.by_top_class,
        compare::Outcome::Failed(_) => false,
    };
    if runtimes.iter().any(lacks_room) {
        remarks.push("--tolerance sets how far floats may differ and still agree.".into());
    }
    let mut lines = vec![String::new()];
    lines.extend(indented([table(rows), remarks].concat()));
    lines.extend([
        String::new(),
        "Use this in the InferenceModel's spec, or in the model's --config entry:".into(),
    ]);
    lines.extend([String::new(), "runtime:".into(), format!("  engine: {}", spelled(recommended.engine))]);
    lines.push(format!("  precision: {}", spelled(recommended.precision)));
    lines.extend(
        (recommended.device != Device::Cpu).then(|| format!("  device: {}", spelled(recommended.device))),
    );
    if recommended.precision != Precision::Fp32 && samples < Shadow::default().min_requests as usize {
        let advice = "Set rollout.shadow to compare on live traffic before it is promoted.";
        lines.extend([String::new(), format!("That rests on {}. {advice}", counted(samples, "sample"))]);
    }
    lines
}

/// A setting as a resource spells it.
fn spelled(setting: impl Serialize) -> String {
    json!(setting).as_str().unwrap_or_default().into()
}

fn time(seconds: f64) -> String {
    format!("{:.1?}", Duration::from_secs_f64(seconds))
}
