//! The errors that NVIDIA's driver has written to the kernel log since it was loaded.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Context, Result};
use crate::machine::pci;
use crate::model::Xid;

/// The kernel gives one record for each read, and only if it fits.
const BUFFER_BYTES: usize = 16 << 10;
const OFF_THE_BUS: u32 = 79;

static WITH_CODE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u:\b)(?<kind>S?Xid) \((?:PCI:)?(?<slot>[[:xdigit:]:]+)(?:\.[0-9])?\): (?<code>[0-9]+),? *(?<text>.*)";
    Regex::new(pattern).expect("the pattern is valid")
});

pub fn xids() -> Result<Vec<Xid>> {
    let path = std::env::var_os("PIPE_KMSG").map_or("/dev/kmsg".into(), PathBuf::from);
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path);
    let file = file.cannot("read", &path)?;
    // This skips what `dmesg --clear` has cleared. It fails only where there is nothing to skip.
    let _ = rustix::fs::seek(&file, rustix::fs::SeekFrom::Data(0));

    let mut xids = Vec::new();
    for record in BufReader::with_capacity(BUFFER_BYTES, file).split(b'\n') {
        match record {
            Ok(record) => add(&String::from_utf8_lossy(&record), &mut xids),
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            // The kernel has written over the record that was next.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error).cannot("read", &path),
        }
    }
    Ok(xids)
}

fn add(record: &str, xids: &mut Vec<Xid>) {
    if record.contains("NVRM: loading NVIDIA") {
        xids.clear();
    }
    let Some(new) = with_code(record).or_else(|| fallen_off(record)) else { return };
    match xids.iter_mut().find(|old| old.code == new.code && old.bus_id == new.bus_id) {
        Some(old) => {
            old.count += 1;
            // The line that is kept must show why the error counts as fatal.
            if new.is_fatal || !old.is_fatal {
                (old.is_fatal, old.text) = (new.is_fatal, new.text);
            }
        }
        None => xids.push(new),
    }
}

fn with_code(record: &str) -> Option<Xid> {
    let found = WITH_CODE.captures(record)?;
    let text = crate::text::printable(&found["text"]);
    Some(Xid {
        code: found["code"].parse().ok()?,
        bus_id: pci::bus_id(&format!("{}.0", &found["slot"])),
        is_of_switch: &found["kind"] == "SXid",
        is_fatal: text.split([' ', ',']).any(|word| word == "Fatal"),
        count: 1,
        text: crate::text::shorten(&text, 160).into_owned(),
    })
}

/// Some drivers report a GPU that is off the bus without its code.
fn fallen_off(record: &str) -> Option<Xid> {
    let (bus_id, text) = record.split_once("NVRM: GPU ")?.1.split_once(": ")?;
    if !text.contains("fallen off the bus") {
        return None;
    }
    Some(Xid {
        code: OFF_THE_BUS,
        bus_id: pci::bus_id(bus_id.trim_start_matches("at ").trim_start_matches("PCI:")),
        count: 1,
        text: crate::text::printable(text).to_string(),
        ..Xid::default()
    })
}
