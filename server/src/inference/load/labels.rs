//! Which outputs a version's labels name.

use std::fmt;

use baton_rollout::{Failure, Reason};

use crate::lifecycle::interface::{Field, Interface};
use crate::repository::Labels;
use crate::tensor::class_count;

/// Labels and the output that they seem meant for, which differ in number.
pub struct Misfit {
    output: String,
    classes: usize,
    labels: usize,
    numbered: bool,
}

/// Labels that name no output go to all but those that plainly lack their classes, when another output has
/// them: a predicted class or an embedding gets none. More labels than classes are attached to nothing, since
/// a title row would shift them all.
pub fn assign(interface: &mut Interface, labels: &Labels) -> Option<Misfit> {
    let batched = interface.batched;
    let classes = |output: &Field| class_count(output.implied.as_ref()?.get(usize::from(batched)..)?);
    let misfit = |output: &Field, names: &[String], numbered| {
        let classes = classes(output).filter(|&classes| classes != names.len())?;
        Some(Misfit { output: output.name.clone(), classes, labels: names.len(), numbered })
    };

    let default = labels.default.as_ref().filter(|names| !names.is_empty());
    let unnamed = || interface.outputs.iter().filter(|output| !labels.by_output.contains_key(&output.name));
    let fits = |output: &Field| Some(classes(output)? == default?.len());
    let any_fits = interface.outputs.iter().any(|output| fits(output) == Some(true));
    // One value a row is a predicted class, unless the model has nothing else.
    let has_scores = interface.outputs.iter().any(|output| classes(output) != Some(1));
    let scores = unnamed().filter(|output| !any_fits && (!has_scores || classes(output) != Some(1)));
    let mut misfits: Vec<_> = scores.filter_map(|output| misfit(output, default?, labels.numbered)).collect();
    let default = default.filter(|_| !misfits.iter().any(Misfit::has_too_many));

    for output in interface.outputs.iter_mut() {
        let names = match labels.by_output.get(&output.name) {
            Some(own) => {
                let found = misfit(output, own, false);
                let usable = !found.as_ref().is_some_and(Misfit::has_too_many);
                misfits.extend(found);
                usable.then_some(own)
            }
            None => default.filter(|_| !any_fits || fits(output) != Some(false)),
        };
        output.labels = names.cloned().or(output.labels.take());
        output.longest_label =
            output.labels.iter().flat_map(|names| &**names).map(String::len).max().unwrap_or(0);
    }
    misfits.into_iter().rev().max_by_key(Misfit::has_too_many)
}

impl Misfit {
    fn has_too_many(&self) -> bool {
        self.labels > self.classes
    }

    /// For status. An encoder often keeps the `id2label` of the classifier that it came from, which is no fault.
    pub fn problem(self) -> Option<Failure> {
        (self.has_too_many() && !self.numbered).then(|| Failure::new(Reason::InvalidConfig, self.to_string()))
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { output, classes, labels, numbered } = self;
        write!(formatter, "output '{output}' has {classes} classes, but there are {labels} labels")?;
        match (self.has_too_many(), numbered) {
            (false, _) => Ok(()),
            (true, true) => write!(formatter, ", so it gets none"),
            (true, false) => write!(formatter, ", so it gets none; give one label a line, with no title row"),
        }
    }
}
