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

/// Where a folder really is.
#[derive(Debug, PartialEq)]
struct Origin {
    device: String,
    /// From the root of that device.
    path: PathBuf,
}

fn origin(mountinfo: &str, folder: &Path) -> Option<Origin> {
    let mut found = None;
    let mut longest = 0;
    for line in mountinfo.lines() {
        let fields: Vec<&str> = line.split(' ').collect();
        let [_, _, device, root, mount_point, ..] = fields[..] else { continue };
        // Of two mounts at one place, the later hides the earlier.
        if let Ok(rest) = folder.strip_prefix(mount_point)
            && mount_point.len() >= longest
        {
            longest = mount_point.len();
            found = Some(Origin { device: device.to_owned(), path: Path::new(root).join(rest) });
        }
    }
    found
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
    fn only_another_folder_at_tmp_makes_it_private() {
        assert!(!is_same_tmp("40 22 8:1 /tmp/systemd-private-1f/tmp /tmp rw - ext4 /dev/sda1 rw"));
        assert!(!is_same_tmp("40 22 8:17 /jobs/77/.77 /tmp rw - xfs /dev/sdb1 rw"));
        assert!(!is_same_tmp("40 22 0:61 / /tmp rw - tmpfs none rw"));
        assert!(is_same_tmp("40 22 8:1 /tmp /tmp rw - ext4 /dev/sda1 rw"));
        assert!(is_same_tmp("40 22 0:61 / /tmp/below rw - tmpfs none rw"));
    }
}
