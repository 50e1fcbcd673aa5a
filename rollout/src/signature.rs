//! A model's inputs and outputs, and the changes to them that break callers.

use serde::{Deserialize, Serialize};

use crate::{Failure, Reason};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub inputs: Vec<TensorSignature>,
    pub outputs: Vec<TensorSignature>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorSignature {
    pub name: String,
    /// The protocol's name, such as `FP32`.
    pub datatype: String,
    /// -1 is a dynamic dimension. `None` is an unknown rank.
    pub shape: Option<Vec<i64>>,
    /// An input that callers may leave out.
    #[serde(default)]
    pub optional: bool,
}

impl Signature {
    /// Why `next` may not replace `self` unasked.
    pub(crate) fn refuse_change_to(&self, next: &Self) -> Option<Failure> {
        let changes = self.breaking_changes(next).join("; ");
        let advice = "To serve it anyway, name it in versions.specific or in a label";
        let message = format!("its signature would break callers: {changes}. {advice}");
        (!changes.is_empty()).then(|| Failure::new(Reason::BreakingSignature, message))
    }

    /// Each way in which `next` refuses a request that `self` takes, or answers it in another form.
    pub fn breaking_changes(&self, next: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        for old in &self.inputs {
            match find(&next.inputs, &old.name) {
                None => changes.push(format!("input {:?} is gone", old.name)),
                Some(new) if old.datatype != new.datatype || !new.takes_every_shape_of(old) => {
                    changes.push(format!("input {:?} was {} and is {}", old.name, old.form(), new.form()));
                }
                Some(_) => {}
            }
        }
        for new in next.inputs.iter().filter(|input| !input.optional) {
            if find(&self.inputs, &new.name).is_none_or(|old| old.optional) {
                changes.push(format!("input {:?} is now required", new.name));
            }
        }
        for old in &self.outputs {
            match find(&next.outputs, &old.name) {
                None => changes.push(format!("output {:?} is gone", old.name)),
                Some(new) if old.datatype != new.datatype || new.contradicts_shape_of(old) => {
                    changes.push(format!("output {:?} was {} and is {}", old.name, old.form(), new.form()));
                }
                Some(_) => {}
            }
        }
        changes
    }
}

fn find<'a>(tensors: &'a [TensorSignature], name: &str) -> Option<&'a TensorSignature> {
    tensors.iter().find(|tensor| tensor.name == name)
}

impl TensorSignature {
    fn takes_every_shape_of(&self, old: &Self) -> bool {
        match (&self.shape, &old.shape) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(new), Some(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| *new < 0 || new == old)
            }
        }
    }

    /// Exporters differ in how much of an output's shape they declare, so only fixed sizes can disagree.
    fn contradicts_shape_of(&self, old: &Self) -> bool {
        let (Some(new), Some(old)) = (&self.shape, &old.shape) else { return false };
        new.len() != old.len() || new.iter().zip(old).any(|(new, old)| *new >= 0 && *old >= 0 && new != old)
    }

    fn form(&self) -> String {
        match &self.shape {
            Some(shape) => format!("{} {shape:?}", self.datatype),
            None => format!("{} of any rank", self.datatype),
        }
    }
}
