//! A command's temporary folder, which not even Ctrl-C leaves behind.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, thread};

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

/// How long interrupted work has to undo itself.
const GRACE: Duration = Duration::from_secs(5);

pub struct Scratch {
    folder: TempDir,
    interrupted: CancellationToken,
    /// Held by work that a signal waits for.
    tidying: Arc<Mutex<()>>,
}

impl Scratch {
    /// From here on, SIGINT and SIGTERM delete the folder before they end the process.
    pub fn new() -> io::Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        let (folder, interrupted) = (TempDir::with_prefix("baton-")?, CancellationToken::new());
        let scratch = Self { folder, interrupted: interrupted.clone(), tidying: Arc::default() };
        let (path, tidying) = (scratch.path().to_owned(), scratch.tidying.clone());
        thread::spawn(move || {
            let Some(signal) = signals.forever().next() else { return };
            interrupted.cancel();
            let _tidied = tidying.try_lock_for(GRACE);
            fs::remove_dir_all(path).ok();
            emulate_default_handler(signal).ok();
        });
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Runs work that undoes itself when the token fires. After a signal, this does not return.
    pub fn undoably<T>(&self, work: impl FnOnce(&CancellationToken) -> T) -> T {
        let tidying = self.tidying.lock();
        let outcome = work(&self.interrupted);
        drop(tidying);
        while self.interrupted.is_cancelled() {
            thread::park();
        }
        outcome
    }
}
