//! Whether requests may share a run or be split into several.

use super::Port;
use super::size::Size;
use super::trace::{Cause, Obstacle, Rows, Trace};

/// `Ok` if the output has one row for each of the batch's, and each is what that row would give alone.
pub fn proof(trace: &Trace, output: &Port) -> Result<(), String> {
    let name = &output.name;
    let value = trace.values.get(&**name).ok_or_else(|| format!("nothing makes its output '{name}'"))?;
    match (&value.rows, value.shape.as_deref()) {
        (Rows::Unproved(Obstacle { cause, place }), _) => {
            let place = place.as_deref().unwrap_or("graph");
            Err(match cause {
                Cause::MixesRows => format!("its {place} could let one row affect another"),
                Cause::UsesBatchSize => {
                    format!("its {place} computes with the size of the batch, or a row's place in it")
                }
                Cause::NoRule => format!("Baton has no proof that its {place} keeps rows apart"),
                Cause::NoBatchAxis => format!("its {place} has no dynamic first dimension"),
            })
        }
        _ if value.holds.depends_on_batch() => {
            Err(format!("its output '{name}' holds the size of the batch, or a row's place in it"))
        }
        (rows, Some([first, ..])) if *rows == Rows::along(0) && *first == Size::batch() => Ok(()),
        _ => Err(format!("its output '{name}' does not have one row for each row of the inputs")),
    }
}
