//! Loading, unloading and replacing models at a client's request.

use baton_rollout::{Failure, Reason, Source, VersionState};

use super::polling::Scan;
use super::{ModelEntry, Standalone, Wanted, config};
use crate::lifecycle::ControlError;

/// How many more times a request looks at an upload that is still settling.
const MAX_LOOKS: usize = 10;

impl Standalone {
    pub async fn load(&self, name: &str) -> Result<(), ControlError> {
        let not_found = || ControlError::NotFound(name.into());
        let store = {
            let state = self.state.lock();
            let own = state.wanted.get(name).map(|wanted| wanted.orders.borrow().store.clone());
            own.or_else(|| Some(Ok(state.root.as_ref()?.store.clone()))).ok_or_else(not_found)??
        };
        let mut scan = Scan::take(&store, false).await;
        for _ in 0..MAX_LOOKS {
            let Some(pause) = scan.recheck_after() else { break };
            tokio::time::sleep(pause).await;
            scan = Scan::take(&store, false).await;
        }
        let found = scan.listings.as_ref().map_err(Clone::clone)?.contains_key(name);

        let (model, serial) = {
            let state = &mut *self.state.lock();
            if let Some(root) = state.root.as_ref().filter(|_| found) {
                state
                    .wanted
                    .entry(name.into())
                    .or_insert_with(|| Wanted::discovered(&root.source, &root.store));
            }
            let orders = &state.wanted.get(name).ok_or_else(not_found)?.orders;
            orders.send_if_modified(|orders| orders.hear(name, &scan));
            let serial = orders.borrow().serial;
            state.unloaded.remove(name);
            self.reconcile(state);
            (state.running.get(name).ok_or_else(not_found)?.model.clone(), serial)
        };
        let mut states = model.state.subscribe();
        let state = states.wait_for(|state| state.settled >= serial).await.map_err(|_| not_found())?;
        let failed = state.status.versions.iter().any(|version| version.state == VersionState::Failed);
        match state.status.problems.first() {
            _ if state.report.ready && !failed => Ok(()),
            Some(problem) => Err(problem.clone().into()),
            None => {
                Err(Failure::new(Reason::IncompleteUpload, format!("{name:?} has no complete version"))
                    .into())
            }
        }
    }

    pub fn unload(&self, name: &str) -> Result<(), ControlError> {
        let state = &mut *self.state.lock();
        if !state.wanted.contains_key(name) {
            return Err(ControlError::NotFound(name.into()));
        }
        state.unloaded.insert(name.into());
        self.reconcile(state);
        Ok(())
    }

    pub async fn replace(&self, mut entries: Vec<ModelEntry>) -> Result<(), ControlError> {
        let invalid = |message| Failure::new(Reason::InvalidSpec, message);
        config::check(&entries).map_err(|(_, problem)| invalid(problem))?;
        for ModelEntry { source, .. } in &mut entries {
            let Some(root) = self.permitted.iter().find(|root| is_within(&source.uri, &root.uri)) else {
                let message =
                    format!("{:?} is outside the sources that the server was started with", source.uri);
                return Err(invalid(message).into());
            };
            *source = Source { uri: source.uri.clone(), write_history: false, ..root.clone() };
        }
        let names: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
        self.set_entries(entries);
        futures::future::join_all(names.iter().map(|name| self.load(name))).await.into_iter().collect()
    }
}

/// Compares addresses part by part, without resolving them, and so refuses any that climbs.
fn is_within(uri: &str, root: &str) -> bool {
    let parts = |uri: &str| {
        let path = uri.strip_prefix("file://").unwrap_or(uri);
        let path = if path.contains("://") { path.into() } else { std::path::absolute(path).ok()? };
        let text = percent_encoding::percent_decode_str(path.to_str()?).decode_utf8().ok()?.into_owned();
        let climbs = text.split(['/', '\\']).any(|part| part == "..");
        Some((path, climbs))
    };
    match (parts(uri), parts(root)) {
        (Some((path, climbs)), Some((root, _))) => path == root || (path.starts_with(root) && !climbs),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::is_within;

    #[test]
    fn only_addresses_under_a_root_are_within_it() {
        for (uri, root, within) in [
            ("/models/a", "/models", true),
            ("file:///models/a/", "/models/", true),
            ("/models", "/models", true),
            ("./models/a", "models", true),
            ("s3://bucket/models/a", "s3://bucket/models", true),
            ("/models-private/a", "/models", false),
            ("/models/../etc", "/models", false),
            ("file:///models/%2e%2e/etc", "/models", false),
            ("s3://bucket-2/a", "s3://bucket", false),
            ("gs://bucket/a", "s3://bucket", false),
            ("", "/models", false),
        ] {
            assert_eq!(is_within(uri, root), within, "{uri} in {root}");
        }
    }
}
