//! Secrets in whole files, of any size and kind.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use crate::error::{Context, Result};
use crate::secrets::{self, Finder};

const PIECE_BYTES: u64 = 1 << 20;

/// A secret as a file has it.
pub struct Occurrence {
    offset: u64,
    pub text: String,
}

impl Finder {
    /// One secret can be given twice.
    pub fn find_in_file(&self, path: &Path) -> Result<Vec<Occurrence>> {
        let search = || {
            let (file, mut window, mut start) = (File::open(path)?, Vec::new(), 0);
            let mut found = Vec::new();
            while (&file).take(PIECE_BYTES).read_to_end(&mut window)? > 0 {
                let in_file = |range: Range<usize>| Occurrence {
                    offset: start + range.start as u64,
                    text: String::from_utf8_lossy(&window[range]).into_owned(),
                };
                found.extend(self.find(&window).map(in_file));
                start += window.drain(..window.len().saturating_sub(self.longest)).len() as u64;
            }
            io::Result::Ok(found)
        };
        search().cannot("read", path)
    }

    /// Gives a file a `*` for each byte of a secret, and says whether it had any. It is replaced and
    /// not written to, as it may be a hard link to a file of the user's.
    pub fn mask_in_file(&self, path: &Path) -> Result<bool> {
        let found = self.find_in_file(path)?;
        if found.is_empty() {
            return Ok(false);
        }
        let write_masked = |draft: &Path| {
            let mut copy = File::create(draft)?;
            copy.set_permissions(fs::Permissions::from_mode(0o600))?;
            io::copy(&mut File::open(path)?, &mut copy)?;
            for Occurrence { offset, text } in &found {
                copy.write_all_at(&vec![b'*'; text.len()], *offset)?;
            }
            copy.set_permissions(fs::metadata(path)?.permissions())
        };
        let folder = path.parent().unwrap_or(path);
        super::make_whole(path, folder, |draft| write_masked(draft).cannot("mask", path))?;
        Ok(true)
    }
}

/// Masks the files below `root`. One that cannot be masked, as on a full disk, is removed.
pub fn mask_files_in(root: &Path) {
    let Some(finder) = Finder::for_logs() else { return };
    let can_list = |folder: &Path| fs::read_dir(root.join(folder)).is_ok();
    let all = super::walk(root, can_list).unwrap_or_default();
    for (name, _) in all.iter().filter(|(_, metadata)| metadata.is_file()) {
        let path = root.join(name);
        let has_secret = || finder.find_in_file(&path).is_ok_and(|found| !found.is_empty());
        if finder.mask_in_file(&path).is_err() && has_secret() {
            let _ = fs::remove_file(&path);
        }
    }
}

/// Takes note of the secrets in a file of variables, if it is named as one: `.env`, `NAME.env` or `.env.NAME`.
pub fn learn_from_env_file(path: &Path) {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    if (name.ends_with(b".env") || name.starts_with(b".env."))
        && let Ok(text) = super::read_start(path, PIECE_BYTES)
    {
        secrets::learn("", &text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_where_two_pieces_meet_and_a_hard_link_keeps_it() {
        let folder = tempfile::tempdir().unwrap();
        let (path, link) = (folder.path().join("file"), folder.path().join("link"));
        let filling = "\0".repeat(PIECE_BYTES as usize - 3);
        fs::write(&path, format!("{filling}secret1 secret1")).unwrap();
        fs::hard_link(&path, &link).unwrap();
        secrets::learn("TOKEN", "secret1");
        let finder = Finder::for_data().unwrap();
        assert!(finder.mask_in_file(&path).unwrap());
        assert_eq!(fs::read_to_string(&path).unwrap().trim_matches('\0'), "******* *******");
        assert!(!finder.mask_in_file(&path).unwrap());
        assert_eq!(finder.find_in_file(&link).unwrap().len(), 2);
    }
}
