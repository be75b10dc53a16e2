//! The source of a `download` step, and the safe unpacking of archives.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use super::Store;
use super::key::Key;
use super::redirects::redirect_url;
use super::runner::{Runner, with_retries};
use crate::error::{Context, Error, Result};
use crate::files::{self, Readers};
use crate::process::Launch;
use crate::secrets;

const TAR_ENDINGS: [&str; 6] = [".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst"];

/// The name under which a file that is no archive is kept.
fn file_name(url: &str) -> String {
    let path = if url.contains("://") {
        unescape(url.split(['?', '#']).next().unwrap_or_default())
    } else {
        url.to_owned()
    };
    let is_usable = |name: &&str| {
        !matches!(*name, "" | "." | "..") && name.len() < 200 && !name.contains(['@', '\0'])
    };
    path.rsplit('/').next().filter(is_usable).unwrap_or("download").to_owned()
}

/// A part of a URL with each `%XX` as the byte that it stands for.
fn unescape(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        match piece.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(piece[2..].bytes())),
            None => bytes.extend(b"%".iter().chain(piece.as_bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn tree_key(url: &str, sha256: &str) -> Key {
    Key::from_parts(&[("sha256", sha256), ("name", &file_name(url))])
}

pub fn needs_network(url: &str) -> bool {
    url.contains("://") && !url.starts_with("file://")
}

/// The file of an address that needs no network.
fn local_path(url: &str) -> PathBuf {
    let path = url.strip_prefix("file://").map_or(url.to_owned(), unescape);
    path.strip_prefix("localhost").unwrap_or(&path).into()
}

/// The error of a download that has no `sha256`, with the hash if that takes no network.
pub fn unhashed(url: Option<&str>) -> Error {
    let local = url.filter(|url| !needs_network(url)).map(local_path).filter(|path| path.is_file());
    lacks_hash(local.and_then(|path| super::fingerprint::sha256(&path).ok()).as_deref())
}

fn lacks_hash(found: Option<&str>) -> Error {
    Error::usage("a download needs `sha256`").help(match found {
        Some(hash) => format!("if the file is the right one, add\nsha256 = \"{hash}\""),
        None => "`pipe run` fetches the file and tells its hash".to_owned(),
    })
}

/// Fetches the file, checks it, and leaves it or its content in the empty folder `tree`.
pub fn fetch(store: &Store, url: &str, sha256: &str, tree: &Path, run: Runner) -> Result<()> {
    let name = file_name(url);
    let url = &redirect_url(&store.redirects, url).unwrap_or(url.to_owned());
    let shown = secrets::without_credentials(url);
    let file = tree.join(format!(".{}", crate::text::unique()));
    let mut readers = Readers::ALL;
    if needs_network(url) {
        let options = "curl --fail --location --silent --show-error --globoff --connect-timeout 30 --speed-limit 1 --speed-time 120 --output";
        let mut words: Vec<String> = options.split(' ').map(String::from).collect();
        words.extend([file.display().to_string(), "--url".to_owned(), url.to_owned()]);
        with_retries(&Launch::plain(words), run)
            .map_err(|error| error.during(format!("cannot download {shown}")))?;
    } else {
        let path = &local_path(url);
        readers = Readers::at(path);
        // Without the right to execute it, which the hash does not cover.
        let mut from = File::open(path).cannot("read", path)?;
        File::create(&file).and_then(|mut to| io::copy(&mut from, &mut to)).cannot("copy", path)?;
    }
    let found = super::fingerprint::sha256(&file)?;
    if sha256.is_empty() {
        return Err(lacks_hash(Some(&found)));
    } else if found != sha256 {
        return Err(Error::failed(format!(
            "{shown} has the SHA-256 {found}, not the recipe's {sha256}"
        )));
    }
    if unpack(&file, &name, tree, run)
        .map_err(|error| error.during(format!("cannot unpack {shown}")))?
    {
        fs::remove_file(&file).cannot("remove", &file)?;
    } else if TAR_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        return Err(Error::failed(format!(
            "{shown} is named like a tar archive, but is damaged or is none"
        )));
    } else {
        fs::rename(&file, tree.join(&name)).cannot("rename", &file)?;
    }
    readers.restrict_files_in(tree)
}

fn start_of(reader: impl Read) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = reader.take(512).read_to_end(&mut start);
    start
}

fn is_tar(start: &[u8]) -> bool {
    start.get(257..262) == Some(b"ustar")
}

/// Unpacks a tar file, plain or compressed, or a zip file. False if it is neither.
fn unpack(file: &Path, name: &str, tree: &Path, run: Runner) -> Result<bool> {
    let open = |path: &Path| File::open(path).cannot("read", path);
    let start = start_of(open(file)?);
    let gunzip = || open(file).map(flate2::read::MultiGzDecoder::new);
    let unpackers: [(&[u8], &str); 3] =
        [(b"\xfd7zXZ", "xz"), (b"BZh", "bzip2"), (b"\x28\xb5\x2f\xfd", "zstd")];
    if is_tar(&start) {
        unpack_tar(open(file)?, tree)?;
    } else if start.starts_with(b"\x1f\x8b") && is_tar(&start_of(gunzip()?)) {
        unpack_tar(gunzip()?, tree)?;
    } else if start.starts_with(b"PK\x03\x04")
        && ![".whl", ".jar", ".npz", ".pt"].iter().any(|kept| name.ends_with(kept))
    {
        unpack_zip(open(file)?, tree)?;
    } else if let Some((_, program)) = unpackers.iter().find(|(magic, _)| start.starts_with(magic))
    {
        let plain = file.with_extension("tar");
        let [from, to] = [file, &plain].map(Path::to_string_lossy);
        let words = ["sh", "-c", r#""$0" -dc <"$1" >"$2""#, program, &from, &to];
        run(Launch::plain(words.map(String::from).to_vec()))?;
        let (is_archive, content) = (is_tar(&start_of(open(&plain)?)), open(&plain)?);
        fs::remove_file(&plain).cannot("remove", &plain)?;
        return if is_archive { unpack_tar(content, tree).map(|()| true) } else { Ok(false) };
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn leads_outside(name: &Path) -> Error {
    Error::failed(format!("its entry `{}` leads outside its folder", name.display()))
}

/// Refuses an entry whose name leads out of `folder`, or that lies behind a link.
fn check_entry(name: &Path, folder: &Path) -> Result<()> {
    let escapes =
        name.components().any(|part| !matches!(part, Component::Normal(_) | Component::CurDir));
    if escapes || files::is_behind_link(folder, name) {
        return Err(leads_outside(name));
    }
    Ok(())
}

/// Unpacks a tar stream into `folder`, outside of which no entry can land.
pub fn unpack_tar(stream: impl Read, folder: &Path) -> Result<()> {
    let broken = || "the archive is damaged or cannot be written".to_owned();
    let mut archive = tar::Archive::new(stream);
    for entry in archive.entries().context(broken)? {
        crate::process::stop::check()?;
        let mut entry = entry.context(broken)?;
        let (name, kind) =
            (entry.path().context(broken)?.into_owned(), entry.header().entry_type());
        check_entry(&name, folder)?;
        if kind.is_hard_link() {
            let target = entry.link_name().context(broken)?.unwrap_or_default();
            if check_entry(&target, folder).is_err() || folder.join(&target).is_symlink() {
                return Err(leads_outside(&name));
            }
        }
        // A folder's own mode is left out: a read-only one could take no files.
        if kind.is_dir() {
            files::create_folder(&folder.join(&name))?;
        } else if kind.is_file() || kind.is_symlink() || kind.is_hard_link() || kind.is_gnu_sparse()
        {
            entry.unpack_in(folder).context(|| format!("cannot unpack `{}`", name.display()))?;
        }
    }
    Ok(())
}

fn unpack_zip(file: File, folder: &Path) -> Result<()> {
    let broken = || "the archive is damaged or cannot be written".to_owned();
    let mut archive = zip::ZipArchive::new(file).context(broken)?;
    for index in 0..archive.len() {
        crate::process::stop::check()?;
        let mut entry = archive.by_index(index).context(broken)?;
        let name = Path::new(entry.name()).to_owned();
        check_entry(&name, folder)?;
        let path = folder.join(&name);
        if entry.is_dir() {
            files::create_folder(&path)?;
            continue;
        }
        files::create_folder(path.parent().unwrap_or(folder))?;
        // A later entry replaces an earlier one, and does not write through it.
        let _ = fs::remove_file(&path);
        let written = if entry.is_symlink() {
            io::read_to_string(entry.take(4096)).and_then(|target| symlink(target, &path))
        } else {
            let mode = entry.unix_mode().unwrap_or(0o644) & 0o755 | 0o600;
            let file = File::options().write(true).create_new(true).mode(mode).open(&path);
            file.and_then(|mut file| io::copy(&mut entry, &mut file)).map(drop)
        };
        written.context(|| format!("cannot unpack `{}`", name.display()))?;
    }
    Ok(())
}
