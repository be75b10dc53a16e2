//! Reads a log as a stream of clean lines, however it was saved.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::path::PathBuf;

use regex::bytes::Regex;

use super::prefix::Prefix;
use crate::error::{Context, Result};
use crate::limits;
use crate::table::Pattern;

const BLOCK_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct LogFile {
    /// What messages call it.
    pub name: String,
    pub path: PathBuf,
    /// Somebody else captured it, and may have put something before each line.
    pub is_saved: bool,
}

#[derive(Clone, Copy)]
pub struct LogLine<'a> {
    pub log: &'a LogFile,
    pub number: usize,
    pub text: &'a str,
    /// What follows a launcher's or logger's prefix, if the line seems to have one.
    pub body: Option<&'a str>,
    pub is_ascii: bool,
    /// The log ends within this line.
    pub is_unfinished: bool,
}

impl<'a> LogLine<'a> {
    /// The line without any prefix.
    pub fn content(&self) -> &'a str {
        self.body.unwrap_or(self.text)
    }

    pub fn matches(&self, pattern: &Pattern) -> bool {
        let regex = pattern.regex(self.is_ascii);
        self.body.into_iter().chain([self.text]).any(|text| regex.is_match(text.as_bytes()))
    }

    /// `LOG:NUMBER: text`
    pub fn quoted(&self) -> String {
        let text = crate::text::printable(self.text.trim());
        format!("{}:{}: {}", self.log.name, self.number, crate::text::shorten(&text, 240))
    }
}

impl LogFile {
    /// The log's bytes, unzipped and in UTF-8.
    pub fn open(&self) -> Result<Box<dyn Read>> {
        let cannot = || format!("cannot read {}", self.name);
        let mut reader: Box<dyn BufRead> =
            Box::new(BufReader::new(File::open(&self.path).context(cannot)?));
        if reader.fill_buf().context(cannot)?.starts_with(&[0x1f, 0x8b, 8]) {
            reader = Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(reader)));
        }
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        Ok(Box::new(decoder.strip_bom(true).utf8_passthru(true).build(reader)))
    }

    /// Writes the log for another program to read. One that `pipe` captured goes as it is, but for
    /// the end of its last line; a saved one goes clean.
    pub fn copy_clean(&self, out: &mut impl Write) -> Result<()> {
        let cannot = || format!("cannot copy {}", self.name);
        if self.is_saved {
            let write = |line: LogLine| writeln!(out, "{}", line.content()).context(cannot);
            return self.scan(limits::JSON_BYTES, None, None, write).map(drop);
        }
        let mut file = File::open(&self.path).context(cannot)?;
        let (length, mut last) = (std::io::copy(&mut file, out).context(cannot)?, [b'\n']);
        let _ = std::os::unix::fs::FileExt::read_at(&file, &mut last, length.saturating_sub(1));
        out.write_all(if last == [b'\n'] { b"" } else { b"\n" }).context(cannot)
    }

    /// Gives each line to `visit`, and returns a warning if any was too long for that. A `prefix` of
    /// the recipe's own is cut from the lines outright.
    pub fn each_line(
        &self,
        prefix: Option<&Pattern>,
        visit: impl FnMut(LogLine) -> Result<()>,
    ) -> Result<Option<String>> {
        self.scan(limits::LINE_BYTES, prefix, None, visit)
    }

    /// The same for lines of up to `longest` bytes. Lines that `search` does not match
    /// may be passed over.
    pub fn scan(
        &self,
        longest: usize,
        prefix: Option<&Pattern>,
        search: Option<&Regex>,
        mut visit: impl FnMut(LogLine) -> Result<()>,
    ) -> Result<Option<String>> {
        let reader = self.open()?;
        let mut blocks =
            Blocks { reader, longest, buffer: Vec::new(), used: 0, is_overlong: false };
        let (mut number, mut overlong, mut detected) = (0, Vec::new(), None);
        let mut blocks_read = 0;
        while let Some(block) = blocks.next().context(|| format!("cannot read {}", self.name))? {
            // A short log is read to its end, so that what a step has measured is kept.
            if blocks_read > 8 {
                crate::process::stop::check()?;
            }
            blocks_read += 1;
            let Block::Lines(bytes) = block else {
                number += 1;
                overlong.push(number);
                continue;
            };
            let is_ascii = bytes.is_ascii();
            let text = clean(bytes);
            let detected = detected.get_or_insert_with(|| match prefix {
                Some(_) => Prefix::default(),
                None => Prefix::detect(text.lines(), self.is_saved),
            });
            let (all, mut start) = (text.as_bytes(), 0);
            while start < all.len() {
                if let Some(search) = search.filter(|_| is_ascii) {
                    // If nothing matches, the last line stands in.
                    let end = search.shortest_match_at(all, start).unwrap_or(all.len());
                    let next = memchr::memrchr(b'\n', &all[..end - 1]).map_or(0, |at| at + 1);
                    number += memchr::memchr_iter(b'\n', &all[start..next]).count();
                    start = next;
                }
                let end = memchr::memchr(b'\n', &all[start..]).map_or(all.len(), |end| start + end);
                let is_unfinished = end == all.len();
                let mut text = &text[std::mem::replace(&mut start, end + 1)..end];
                let is_ascii = is_ascii || text.is_ascii();
                if let Some(found) =
                    prefix.and_then(|prefix| prefix.regex(is_ascii).find(text.as_bytes()))
                {
                    text = text.get(found.end()..).filter(|_| found.start() == 0).unwrap_or(text);
                }
                number += 1;
                let body = detected.strip(text);
                visit(LogLine { log: self, number, text, body, is_ascii, is_unfinished })?;
            }
        }
        Ok(overlong.first().map(|first| {
            let (count, most) = (crate::text::count(overlong.len(), "line"), longest >> 20);
            format!("{}:{first}: passed over {count} longer than {most} MiB", self.name)
        }))
    }
}

/// Valid text with `\n` for every line's end, and without colour codes or stray byte order marks.
fn clean(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    let mut text = match std::str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => String::from_utf8_lossy(bytes),
    };
    if memchr::memchr3(b'\r', 0x1b, 0xef, bytes).is_some() || memchr::memchr(0, bytes).is_some() {
        let unix = text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{feff}', '\0'], "");
        // Line by line, so that an unfinished code cannot swallow the lines after it.
        text =
            unix.split('\n').map(console::strip_ansi_codes).collect::<Vec<_>>().join("\n").into();
    }
    text
}

enum Block<'a> {
    /// Whole lines, or the unfinished last one.
    Lines(&'a [u8]),
    OverlongLine,
}

struct Blocks {
    reader: Box<dyn Read>,
    longest: usize,
    buffer: Vec<u8>,
    /// How much of the buffer was last handed out.
    used: usize,
    is_overlong: bool,
}

impl Blocks {
    fn next(&mut self) -> std::io::Result<Option<Block<'_>>> {
        self.buffer.drain(..std::mem::take(&mut self.used));
        // How much of the buffer is known to have no line's end.
        let mut searched = 0;
        loop {
            self.buffer.reserve(BLOCK_BYTES);
            let count =
                match self.reader.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut self.buffer) {
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                        return Err(std::io::Error::other("the compressed file is cut off"));
                    }
                    count => count?,
                };
            let at_end = count < BLOCK_BYTES;
            // A last `\r` may be half of a `\r\n`, so it waits for the next block.
            let settled = self.buffer.len() - usize::from(!at_end && self.buffer.ends_with(b"\r"));
            let settled = &self.buffer[..settled];
            let first_end =
                memchr::memchr2(b'\n', b'\r', &settled[searched..]).map(|end| searched + end);
            self.is_overlong |= first_end.unwrap_or(settled.len()) > self.longest;
            if self.is_overlong {
                if first_end.is_none() && !at_end {
                    self.buffer.drain(..settled.len());
                    searched = 0;
                    continue;
                }
                let end_of = |end| end + if settled[end..].starts_with(b"\r\n") { 2 } else { 1 };
                (self.used, self.is_overlong) = (first_end.map_or(settled.len(), end_of), false);
                return Ok(Some(Block::OverlongLine));
            }
            self.used = match memchr::memrchr2(b'\n', b'\r', &settled[searched..]) {
                _ if at_end => settled.len(),
                Some(last_end) => searched + last_end + 1,
                None => {
                    searched = settled.len();
                    continue;
                }
            };
            return Ok((self.used > 0).then(|| Block::Lines(&self.buffer[..self.used])));
        }
    }
}
