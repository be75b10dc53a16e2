//! The errors in the kernel log: those of the host's memory and CPUs, and those that NVIDIA's driver has
//! written since it was loaded.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use regex::regex;

use crate::error::{Context, Result};
use crate::machine::pci;
use crate::model::Xid;
use crate::text::{printable, shorten};

/// The kernel gives one record for each read, and only if it fits.
const BUFFER_BYTES: usize = 16 << 10;
const OFF_THE_BUS: u32 = 79;

/// An error that was corrected is logged as a `Machine Check`, or with the severity `corrected`.
const UNCORRECTED: [&str; 3] =
    ["Machine Check Exception", "event severity: fatal", "event severity: recoverable"];

#[derive(Default)]
pub struct Log {
    pub xids: Vec<Xid>,
    pub corrected_memory_errors: u64,
    pub uncorrected_memory_errors: u64,
    pub machine_checks: u64,
    pub last_error: Option<String>,
    /// What the driver has written before it says that it is loaded.
    while_loading: Vec<Xid>,
}

pub fn read() -> Result<Log> {
    let path = std::env::var_os("PIPE_KMSG").map_or("/dev/kmsg".into(), PathBuf::from);
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path);
    let file = file.cannot("read", &path)?;
    // This skips what `dmesg --clear` has cleared. It fails only where there is nothing to skip.
    let _ = rustix::fs::seek(&file, rustix::fs::SeekFrom::Data(0));

    let mut log = Log::default();
    for record in BufReader::with_capacity(BUFFER_BYTES, file).split(b'\n') {
        match record {
            Ok(record) => log.add(&String::from_utf8_lossy(&record)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            // The kernel has written over the record that was next.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error).cannot("read", &path),
        }
    }
    log.xids.append(&mut log.while_loading);
    Ok(log)
}

impl Log {
    fn add(&mut self, record: &str) {
        // The driver writes this while it loads, and `/dev/kmsg` shows its line breaks as `\x0a`.
        let gone_at_start =
            regex!(r"NVRM: The NVIDIA GPU (?<slot>[[:xdigit:]:.]+).*fallen off the bus");
        // Linux's `drivers/edac/edac_mc.c` words a DIMM's error so.
        let of_dimm = regex!(r"EDAC [^:]+: (?<count>[0-9]+) (?<kind>CE|UE) ");
        if record.contains("NVRM: loading NVIDIA") {
            self.xids = std::mem::take(&mut self.while_loading);
        } else if let Some(xid) = with_code(record).or_else(|| fallen_off(record)) {
            tally(xid, &mut self.xids);
        } else if let Some(found) = gone_at_start.captures(record) {
            let text = "it had fallen off the bus when the driver was loaded";
            tally(off_the_bus(&found["slot"], text), &mut self.while_loading);
        } else if let Some(found) = of_dimm.captures(record) {
            let errors = found["count"].parse().unwrap_or(1);
            if &found["kind"] == "CE" {
                self.corrected_memory_errors = self.corrected_memory_errors.saturating_add(errors);
            } else {
                self.uncorrected_memory_errors =
                    self.uncorrected_memory_errors.saturating_add(errors);
                self.note_error(record);
            }
        } else if record.contains("[Hardware Error]")
            && UNCORRECTED.iter().any(|it| record.contains(it))
        {
            self.machine_checks += 1;
            self.note_error(record);
        }
    }

    fn note_error(&mut self, record: &str) {
        let message = record.split_once(';').map_or(record, |(_, message)| message);
        self.last_error = Some(shorten(&printable(message), 160).into_owned());
    }
}

fn tally(new: Xid, xids: &mut Vec<Xid>) {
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
    let pattern = regex!(
        r"(?-u:\b)(?<kind>S?Xid) \((?:PCI:)?(?<slot>[[:xdigit:]:]+)(?:\.[0-9])?(?: [^)]*)?\): (?<code>[0-9]+),? *(?<text>.*)"
    );
    let found = pattern.captures(record)?;
    let text = printable(&found["text"]);
    Some(Xid {
        code: found["code"].parse().ok()?,
        bus_id: pci::bus_id(&format!("{}.0", &found["slot"])),
        is_of_switch: &found["kind"] == "SXid",
        is_fatal: text.split([' ', ',']).any(|word| word == "Fatal"),
        count: 1,
        text: shorten(&text, 160).into_owned(),
    })
}

/// Some drivers report a GPU that is off the bus without its code.
fn fallen_off(record: &str) -> Option<Xid> {
    let (bus_id, text) = record.split_once("NVRM: GPU ")?.1.split_once(": ")?;
    let bus_id = bus_id.trim_start_matches("at ").trim_start_matches("PCI:");
    text.contains("fallen off the bus").then(|| off_the_bus(bus_id, text))
}

fn off_the_bus(bus_id: &str, text: &str) -> Xid {
    let text = printable(text);
    Xid { code: OFF_THE_BUS, bus_id: pci::bus_id(bus_id), count: 1, text, ..Xid::default() }
}
