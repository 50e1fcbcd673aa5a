//! The CPU and memory that this process may use, from cgroup v1 or v2, and the memory that it does use.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// cgroup v1 writes "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 60;

/// The cores that this process may keep busy: 0.5 under a 500m limit.
pub fn cpu_limit() -> f64 {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
    Cgroups::of_this_process().cpu_limit().map_or(cores, |quota| quota.min(cores))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryLimit {
    /// By the user, or by a cgroup.
    Set(u64),
    /// All that the machine has, which other processes use too.
    Machine(u64),
}

impl MemoryLimit {
    pub fn bytes(self) -> u64 {
        let (Self::Set(bytes) | Self::Machine(bytes)) = self;
        bytes
    }

    /// What counts towards it besides this process's `resident` bytes, and cannot be dropped under pressure.
    pub fn taken_outside(self, resident: u64) -> u64 {
        match self {
            Self::Set(_) => Cgroups::of_this_process().socket_memory().unwrap_or(0),
            Self::Machine(total) => {
                let available = proc_bytes("/proc/meminfo", &["MemAvailable:"]).unwrap_or(total);
                total.saturating_sub(available + resident)
            }
        }
    }
}

/// The tightest limit on this process's cgroup or one above it, or else the machine's memory.
pub fn memory_limit() -> MemoryLimit {
    let machine = proc_bytes("/proc/meminfo", &["MemTotal:"]).unwrap_or(UNLIMITED);
    let cgroup = Cgroups::of_this_process().memory_limit().filter(|&limit| limit < machine);
    cgroup.map_or(MemoryLimit::Machine(machine), MemoryLimit::Set)
}

/// This process's resident bytes, less the file pages that the kernel can drop under pressure.
pub fn memory_in_use() -> u64 {
    proc_bytes("/proc/self/status", &["RssAnon:", "RssShmem:"]).unwrap_or(0)
}

/// The sum of fields that the kernel gives in KiB.
fn proc_bytes(file: &str, fields: &[&str]) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let bytes = |field| {
        let line = text.lines().find_map(|line| line.strip_prefix(field))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    };
    fields.iter().map(bytes).sum()
}

struct Cgroups {
    mount: PathBuf,
    /// The text of `/proc/self/cgroup`.
    membership: String,
}

impl Cgroups {
    fn of_this_process() -> Self {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self { mount: "/sys/fs/cgroup".into(), membership }
    }

    fn memory_limit(&self) -> Option<u64> {
        let limit = |folder: &PathBuf| {
            let text = read(folder, "memory.max").or_else(|| read(folder, "memory.limit_in_bytes"))?;
            text.trim().parse::<u64>().ok().filter(|bytes| *bytes < UNLIMITED)
        };
        self.folders("memory").iter().filter_map(limit).min()
    }

    /// Only cgroup v2 counts it against the limit.
    fn socket_memory(&self) -> Option<u64> {
        let text = self.folders("memory").iter().find_map(|folder| read(folder, "memory.stat"))?;
        text.lines().find_map(|line| line.strip_prefix("sock ")?.parse().ok())
    }

    fn cpu_limit(&self) -> Option<f64> {
        let limit = |folder: &PathBuf| {
            let text = read(folder, "cpu.max").or_else(|| {
                Some(read(folder, "cpu.cfs_quota_us")? + " " + &read(folder, "cpu.cfs_period_us")?)
            })?;
            let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
            Some(numbers.next()?? as f64 / numbers.next()?? as f64)
        };
        self.folders("cpu").iter().filter_map(limit).min_by(f64::total_cmp)
    }

    /// This process's folder and those above it. In a container only the mount itself may exist.
    fn folders(&self, controller: &str) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for line in self.membership.lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            let mount = match controllers {
                "" => self.mount.clone(),
                _ if controllers.split(',').any(|name| name == controller) => self.mount.join(controller),
                _ => continue,
            };
            folders.extend(Path::new(path.trim_start_matches('/')).ancestors().map(|path| mount.join(path)));
        }
        folders
    }
}

fn read(folder: &Path, file: &str) -> Option<String> {
    fs::read_to_string(folder.join(file)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(membership: &str, files: &[(&str, &str)]) -> (Option<u64>, Option<f64>) {
        with_files(membership, files, |cgroups| (cgroups.memory_limit(), cgroups.cpu_limit()))
    }

    fn with_files<T>(membership: &str, files: &[(&str, &str)], read: impl Fn(Cgroups) -> T) -> T {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = mount.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        read(Cgroups { mount: mount.path().into(), membership: membership.into() })
    }

    #[test]
    fn reads_the_sockets_of_its_own_cgroup_alone() {
        let files =
            [("memory.stat", "sock 9000\n"), ("pod/memory.stat", "anon 1\nsock 4096\nsock_throttled 7\n")];
        assert_eq!(with_files("0::/pod\n", &files, |cgroups| cgroups.socket_memory()), Some(4096));
    }

    #[test]
    fn reads_v2_in_a_container() {
        let files = [("memory.max", "1048576\n"), ("cpu.max", "50000 100000\n")];
        assert_eq!(limits("0::/\n", &files), (Some(1 << 20), Some(0.5)));
    }

    #[test]
    fn takes_the_tightest_limit_above_the_process() {
        let files = [
            ("pod/memory.max", "2000\n"),
            ("pod/cpu.max", "200000 100000\n"),
            ("pod/server/memory.max", "max\n"),
            ("pod/server/cpu.max", "300000 100000\n"),
        ];
        assert_eq!(limits("0::/pod/server\n", &files), (Some(2000), Some(2.0)));
    }

    #[test]
    fn reads_v1_in_a_container_that_sees_the_hosts_paths() {
        let files = [
            ("memory/memory.limit_in_bytes", "4096\n"),
            ("cpu/cpu.cfs_quota_us", "150000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
        ];
        let membership = "9:memory:/kubepods/a\n4:cpu,cpuacct:/kubepods/a\n3:cpuset:/\n";
        assert_eq!(limits(membership, &files), (Some(4096), Some(1.5)));
    }

    #[test]
    fn knows_each_way_to_say_unlimited() {
        let v1 = [
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("cpu/cpu.cfs_quota_us", "-1\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!(limits("9:memory:/\n4:cpu:/\n", &v1), (None, None));
        assert_eq!(limits("0::/\n", &[("memory.max", "max\n"), ("cpu.max", "max 100000\n")]), (None, None));
    }
}
