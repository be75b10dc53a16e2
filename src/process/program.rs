//! What a program's file says of how it is started.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use elf::ElfStream;
use elf::endian::AnyEndian;

use crate::error::{Context, Result};

/// The file of this `pipe`, by the name that it had at the first call.
pub fn own() -> Result<&'static Path> {
    static OWN: LazyLock<Result<PathBuf>> =
        LazyLock::new(|| std::env::current_exe().context(|| "cannot find pipe itself".to_owned()));
    OWN.as_deref().map_err(Clone::clone)
}

/// What the kernel runs to run a program: the one in a script's `#!` line, or an ELF file's loader.
pub fn interpreter(program: &Path) -> Option<PathBuf> {
    match hashbang(program) {
        Some(words) => words.first().map(PathBuf::from),
        None => loader(program),
    }
}

/// The words of a script's `#!` line.
pub fn hashbang(script: &Path) -> Option<Vec<String>> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    Some(
        String::from_utf8_lossy(&start)
            .strip_prefix("#!")?
            .lines()
            .next()?
            .split_whitespace()
            .map(String::from)
            .collect(),
    )
}

/// The loader that an ELF file names.
pub fn loader(program: &Path) -> Option<PathBuf> {
    let file = File::open(program).ok()?;
    let elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
    let segment = elf.segments().iter().find(|segment| segment.p_type == elf::abi::PT_INTERP)?;
    let mut name = vec![0; segment.p_filesz.min(4096) as usize];
    file.read_exact_at(&mut name, segment.p_offset).ok()?;
    Some(str::from_utf8(&name).ok()?.trim_end_matches('\0').into())
}
