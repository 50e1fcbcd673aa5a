//! Which outputs a version's labels name.

use crate::lifecycle::interface::{Field, Interface};
use crate::repository::Labels;
use crate::tensor::class_count;

/// Labels that name no output go to all but those that plainly lack their classes, when another output has
/// them: a predicted class or an embedding gets none. Says so if no output fits its labels.
pub fn assign(interface: &mut Interface, labels: &Labels) -> Option<String> {
    let batched = interface.batched;
    let default = labels.default.as_ref().filter(|labels| !labels.is_empty());
    let fits = |output: &Field| Some(classes(output, batched)? == default?.len());
    let any_fits = interface.outputs.iter().any(|output| fits(output) == Some(true));
    for output in interface.outputs.iter_mut() {
        let default = default.filter(|_| !any_fits || fits(output) != Some(false));
        output.labels = labels.by_output.get(&output.name).or(default).cloned().or(output.labels.take());
    }

    let mut counts = interface.outputs.iter().filter_map(|output| {
        Some((&output.name, classes(output, batched).filter(|&it| it > 1)?, output.labels.as_ref()?.len()))
    });
    let none_fits = counts.clone().all(|(_, classes, labels)| classes != labels);
    let (output, classes, labels) = counts.next().filter(|_| none_fits)?;
    Some(format!("output '{output}' has {classes} classes, but there are {labels} labels"))
}

fn classes(output: &Field, batched: bool) -> Option<usize> {
    class_count(output.shape.as_ref()?.get(usize::from(batched)..)?)
}
