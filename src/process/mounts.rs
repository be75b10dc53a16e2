//! Tells whether a folder is the one that the rest of the machine sees under its name.

use std::path::{Path, PathBuf};

/// Whether this process has a `folder` of its own, as systemd's `PrivateTmp` and Slurm's
/// `job_container/tmpfs` give it. The first process stands for the machine, so the answer is no in
/// a container, and where that process is hidden.
pub fn is_private(folder: &Path) -> bool {
    let origin_for = |process: &str| {
        let mounts = std::fs::read_to_string(format!("/proc/{process}/mountinfo")).ok()?;
        origin(&mounts, folder)
    };
    match (origin_for("self"), origin_for("1")) {
        (Some(own), Some(first)) => own != first,
        _ => false,
    }
}

/// Whether `folder` is on a network file system whose locks other machines do not see.
pub fn has_local_locks(folder: &Path) -> bool {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    folder.canonicalize().is_ok_and(|folder| has_local_locks_by(&mounts, &folder))
}

fn has_local_locks_by(mountinfo: &str, folder: &Path) -> bool {
    const OPTIONS: [&str; 4] = ["localflock", "nolock", "local_lock=all", "local_lock=posix"];
    let line = mount_of(mountinfo, folder).unwrap_or_default();
    line.rsplit(' ').next().unwrap_or_default().split(',').any(|option| OPTIONS.contains(&option))
}

/// The line of the mount that holds `folder`. Of two at one place, the later hides the earlier.
fn mount_of<'a>(mountinfo: &'a str, folder: &Path) -> Option<&'a str> {
    let mount_point = |line: &'a str| line.split(' ').nth(4).unwrap_or_default();
    let holders = mountinfo.lines().filter(|line| folder.starts_with(mount_point(line)));
    holders.max_by_key(|line| mount_point(line).len())
}

/// Where a folder really is: its device, and its path from the root of that device.
fn origin(mountinfo: &str, folder: &Path) -> Option<(String, PathBuf)> {
    let fields: Vec<&str> = mount_of(mountinfo, folder)?.split(' ').collect();
    let [_, _, device, root, mount_point, ..] = fields[..] else { return None };
    let rest = folder.strip_prefix(mount_point).ok()?;
    Some((device.to_owned(), Path::new(root).join(rest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: &str =
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n23 22 0:5 / /tmpfs rw - tmpfs none rw\n";

    fn is_same_tmp(further_mount: &str) -> bool {
        let own = format!("{MACHINE}{further_mount}");
        origin(&own, Path::new("/tmp")) == origin(MACHINE, Path::new("/tmp"))
    }

    #[test]
    fn only_some_options_of_nfs_and_lustre_make_locks_local() {
        let are_local = |options: &str| {
            let mounts = format!("{MACHINE}40 22 0:50 / /home rw - nfs4 server:/home {options}");
            has_local_locks_by(&mounts, Path::new("/home/store"))
        };
        assert!(are_local("rw,vers=3,nolock,local_lock=all") && are_local("rw,localflock"));
        assert!(!are_local("rw,vers=4.2,local_lock=none") && !are_local("rw,flock"));
    }

    #[test]
    fn only_another_folder_at_tmp_makes_it_private() {
        assert!(!is_same_tmp("40 22 8:1 /tmp/systemd-private-1f/tmp /tmp rw - ext4 /dev/sda1 rw"));
        assert!(!is_same_tmp("40 22 8:17 /jobs/77/.77 /tmp rw - xfs /dev/sdb1 rw"));
        assert!(!is_same_tmp("40 22 0:61 / /tmp rw - tmpfs none rw"));
        assert!(is_same_tmp("40 22 8:1 /tmp /tmp rw - ext4 /dev/sda1 rw"));
        assert!(is_same_tmp("40 22 0:61 / /tmp/below rw - tmpfs none rw"));
    }
}
