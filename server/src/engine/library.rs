//! Finding an engine's shared library, and fetching it once if it is nowhere.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use baton_rollout::{Failure, Reason};
use sha2::{Digest, Sha256};

/// A library that its makers publish inside a Python wheel.
pub struct Library {
    pub title: &'static str,
    /// The environment variable that gives the library's path.
    pub variable: &'static str,
    /// The file's name up to its first dot.
    pub stem: &'static str,
    /// A pip requirements file that pins the wheel by hash.
    pub requirements: &'static str,
    /// The wheel's folder of shared libraries.
    pub folder: &'static str,
}

impl Library {
    /// Looks at the variable, beside the program, then in the user's cache; else downloads to the cache.
    pub fn locate(&self) -> Result<PathBuf, Failure> {
        if let Some(path) = env::var_os(self.variable).filter(|path| !path.is_empty()) {
            return Ok(path.into());
        }
        if let Some(path) = env::current_exe().ok().and_then(|program| self.find_in(program.parent()?)) {
            return Ok(path);
        }
        self.cached().map_err(|error| {
            let Self { title, variable, .. } = self;
            let message = format!(
                "cannot get {title}: {error}. Install Python 3 with pip, set {variable} to the library, \
                 or use the image made for this engine"
            );
            Failure::new(Reason::RuntimeUnavailable, message)
        })
    }

    fn find_in(&self, folder: &Path) -> Option<PathBuf> {
        let mut files = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
        files.find(|path| path.file_prefix().is_some_and(|prefix| prefix == self.stem))
    }

    fn cached(&self) -> io::Result<PathBuf> {
        let root = dirs::cache_dir()
            .ok_or_else(|| io::Error::other("there is no home folder"))?
            .join("baton/engines");
        let pin = hex::encode(&Sha256::digest(self.requirements)[..4]);
        let installed = root.join(format!("{}-{pin}", self.stem));
        if !installed.exists() {
            tracing::warn!("downloading {} with pip, once, into {}", self.title, installed.display());
            fs::create_dir_all(&root)?;
            let staging = tempfile::tempdir_in(&root)?;
            let unpacked = self.download(staging.path())?;
            // Another process may have finished first; its copy is the same.
            fs::rename(unpacked, &installed)
                .or_else(|error| if installed.exists() { Ok(()) } else { Err(error) })?;
        }
        let missing = || io::Error::other(format!("{} is damaged; delete it", installed.display()));
        self.find_in(&installed.join(self.folder)).ok_or_else(missing)
    }

    fn download(&self, staging: &Path) -> io::Result<PathBuf> {
        let (requirements, unpacked) = (staging.join("requirements.txt"), staging.join("wheel"));
        fs::write(&requirements, self.requirements)?;
        let output = Command::new("python3")
            .args(
                "-m pip install --quiet --no-deps --no-compile --require-hashes --only-binary :all:"
                    .split(' '),
            )
            .args(["--python-version", "3.12", "--target"])
            .arg(&unpacked)
            .arg("--requirement")
            .arg(&requirements)
            .output()
            .map_err(|error| io::Error::other(format!("python3 did not start: {error}")))?;
        if !output.status.success() {
            return Err(io::Error::other(format!(
                "pip failed: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            )));
        }
        Ok(unpacked)
    }
}
