//! The record of verdicts as it is kept beside a model's versions, for `source.writeHistory`.

use baton_rollout::{Failure, History, Reason, Record};
use serde::{Deserialize, Serialize};

use super::backend::Writer;
use super::layout::Folder;
use super::survey::Surveyor;

pub const FILE: &str = "baton-history.json";
pub const MAX_BYTES: u64 = 1 << 20;
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Document {
    format: u32,
    #[serde(flatten)]
    record: Record,
}

pub fn parse(bytes: &[u8]) -> Result<Record, Failure> {
    let problem = match serde_json::from_slice(bytes) {
        Ok(Document { format: FORMAT, record }) => return Ok(record),
        Ok(Document { format, .. }) => format!("{FILE} has format {format}; use a newer image"),
        Err(error) => format!("{FILE} cannot be read: {error}. Restore it, or delete it to start a new one"),
    };
    Err(Failure::new(Reason::HistoryUnavailable, problem))
}

/// Reads the history in a model's folder, and adds to it whatever `own` knows beyond that. Two writers at once
/// may undo each other's write, which the next listing makes again. The outer failure is the store's.
pub async fn exchange(surveyor: &Surveyor, shared: &Folder<'_>, own: &Record) -> Result<History, Failure> {
    let unavailable = |message: String| Some(Failure::new(Reason::HistoryUnavailable, message));
    let stored = match surveyor.history(shared).await? {
        Ok(stored) => stored.as_deref().cloned().unwrap_or_default(),
        // It was replaced as it was read. To go on without it would look like having no record.
        Err(failure) if failure.reason == Reason::IncompleteUpload => {
            return Err(Failure::new(Reason::StorageUnavailable, failure.message));
        }
        Err(failure) => {
            return Ok(History { unread: true, failure: unavailable(failure.message), ..History::default() });
        }
    };
    let merged = stored.merged(own);
    if merged == stored {
        return Ok(History { record: stored, ..History::default() });
    }
    let write = async {
        let text = serde_json::to_string_pretty(&Document { format: FORMAT, record: merged });
        let text = text.map_err(|error| Failure::new(Reason::Internal, error.to_string()))?;
        Writer::new(&surveyor.backend).await?.replace(FILE, text).await
    };
    let advice = |failure| format!("{failure}; allow writing that file, or turn source.writeHistory off");
    Ok(History {
        record: stored,
        unread: false,
        failure: write.await.err().map(advice).and_then(unavailable),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_and_a_later_one_is_refused_with_advice() {
        let text = r#"{"format": 1, "passes": [{"version": 2, "digest": "d2", "basis": "Checked", "at": 5}],
            "withdrawals": [{"version": 3, "fingerprint": "f", "digest": "d3", "at": 6,
                "failure": {"reason": "Withdrawn", "message": "withdrawn"}}]}"#;
        let record = parse(text.as_bytes()).unwrap();
        assert_eq!((&*record.passes[0].digest, &*record.withdrawals[0].digest), ("d2", "d3"));
        assert!(parse(br#"{"format": 2}"#).unwrap_err().message.contains("use a newer image"));
    }
}
