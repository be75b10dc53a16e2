//! Lists of hosts as people and Slurm write them: `a,b`, `node[01-64]` and `@file`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use indexmap::IndexMap;
use itertools::Itertools;

use crate::error::{Context, Error, Exit, Result};
use crate::limits;
use crate::text::{exact_bytes, printable, shorten};

/// The hosts of a list, each once, in its order. One may have `user@` before it.
pub fn parse(text: &str) -> Result<Vec<String>> {
    let mut all = Vec::new();
    match text.strip_prefix('@') {
        Some(file) => add_file(Path::new(file), &mut all)?,
        None => text.split_whitespace().try_for_each(|list| add(list, &mut all))?,
    }
    if all.is_empty() {
        return Err(Error::usage(format!("`{}` names no host", shorten(text, 80))));
    }
    Ok(all.iter().unique_by(|host| name_of(host)).cloned().collect())
}

/// The text of a file that lists hosts.
pub fn read_file(path: &Path) -> Result<String> {
    let mut text = String::new();
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let read = File::open(path).and_then(|file| {
        let decoded = decoder.strip_bom(true).build(file);
        decoded.take(limits::HOSTS_FILE_BYTES + 1).read_to_string(&mut text)
    });
    read.cannot("read", path).map_err(|error| error.with_exit(Exit::Usage))?;
    if text.len() as u64 > limits::HOSTS_FILE_BYTES {
        let most = exact_bytes(limits::HOSTS_FILE_BYTES);
        return Err(Error::usage(format!("{} is larger than {most}", path.display())));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn add_file(path: &Path, all: &mut Vec<String>) -> Result<()> {
    for (index, line) in read_file(path)?.lines().enumerate() {
        // After a name, Open MPI's host files have `slots=8`, and MPICH's have `:8`.
        let words = line.split('#').next().unwrap_or_default().split_whitespace();
        for word in words.filter(|word| !word.contains("slots=")) {
            let list = match word.split_once(':') {
                Some((name, slots)) if slots.parse::<u32>().is_ok() => name,
                _ => word,
            };
            add(list, all)
                .map_err(|error| error.during(format!("{}:{}", path.display(), index + 1)))?;
        }
    }
    Ok(())
}

/// A host as tables name it: without its `user@`.
pub fn name_of(host: &str) -> &str {
    host.rsplit('@').next().unwrap_or(host)
}

fn add(list: &str, all: &mut Vec<String>) -> Result<()> {
    let mut is_in_brackets = false;
    let is_separator = |c: char| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        c == ',' && !is_in_brackets
    };
    for pattern in list.split(is_separator).filter(|pattern| !pattern.is_empty()) {
        let hosts = expand(pattern, limits::HOSTS - all.len());
        let refuse = |why| Error::usage(format!("`{}` {why}", shorten(&printable(pattern), 80)));
        all.extend(hosts.map_err(|why| refuse(why).help("write a,b or node[01-64] or @FILE"))?);
    }
    Ok(())
}

fn expand(pattern: &str, most: usize) -> Result<Vec<String>, String> {
    let too_many = || format!("makes over {} hosts", limits::HOSTS);
    let check_length = |hosts: &[String], more: &str| {
        let most = limits::HOST_NAME_BYTES;
        let is_short = hosts.iter().all(|host| host.len() + more.len() <= most);
        is_short.then_some(()).ok_or_else(|| format!("makes a name of over {most} characters"))
    };
    let (mut hosts, mut rest) = (vec![String::new()], pattern);
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').ok_or("has a `[` without its `]`")?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (low, high) = (first.parse::<u32>().ok().zip(last.parse::<u32>().ok()))
                .filter(|(low, high)| low <= high && first.len() < 20)
                .ok_or_else(|| format!("has `{}`, which is no rising range", shorten(range, 20)))?;
            if (numbers.len() + (high - low) as usize + 1) * hosts.len() > most {
                return Err(too_many());
            }
            numbers.extend(
                (low..=high).map(|number| format!("{number:0width$}", width = first.len())),
            );
        }
        check_length(&hosts, before)?;
        let longer = hosts.iter().cartesian_product(&numbers);
        hosts = longer.map(|(host, number)| format!("{host}{before}{number}")).collect();
        rest = after;
    }
    check_length(&hosts, rest)?;
    hosts.iter_mut().for_each(|host| host.push_str(rest));
    // A name goes on the command lines of ssh, srun and mpirun.
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || "_:".contains(c))
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:%+".contains(c))
    };
    if !hosts.iter().all(|host| host.split('@').all(is_name)) {
        Err("is not a host's name".to_owned())
    } else if hosts.len() > most {
        Err(too_many())
    } else {
        Ok(hosts)
    }
}

/// Names in brief, as `node[01-03,07],login`, which [`parse`] reads back.
pub fn brief<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut by_stem: IndexMap<(&str, bool), Vec<(&str, &str)>> = IndexMap::new();
    for name in names {
        let (stem, digits) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let Ok(number) = digits.parse::<u32>() else {
            by_stem.insert((name, false), Vec::new());
            continue;
        };
        let ranges = by_stem.entry((stem, true)).or_default();
        let follows = |(first, last): &&mut (&str, &str)| {
            last.parse::<u32>().ok() == number.checked_sub(1)
                && digits == format!("{number:0width$}", width = first.len())
        };
        match ranges.last_mut().filter(follows) {
            Some((_, last)) => *last = digits,
            None => ranges.push((digits, digits)),
        }
    }
    let range = |(first, last): &(&str, &str)| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    let one = |((stem, _), ranges): (&(&str, bool), &Vec<(&str, &str)>)| match ranges.as_slice() {
        [] => stem.to_string(),
        [(first, last)] if first == last => format!("{stem}{first}"),
        _ => format!("{stem}[{}]", ranges.iter().map(range).join(",")),
    };
    by_stem.iter().map(one).join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lists_expand_as_slurm_would() {
        for (list, hosts) in [
            ("a,b, c", "a b c"),
            ("node[08-11]", "node08 node09 node10 node11"),
            ("n[9-10,3],me@x", "n9 n10 n3 me@x"),
            ("r[1-2]n[1,2].lan", "r1n1.lan r1n2.lan r2n1.lan r2n2.lan"),
            ("a,b,a,me@b", "a b"),
        ] {
            assert_eq!(parse(list).unwrap().join(" "), hosts);
        }
    }

    #[test]
    fn a_host_file_is_read_however_it_was_saved() {
        let text = "\u{feff}# rack 1\r\nnode01:8\r\nnode02 slots=8\rfe80::1\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            let hosts = parse(&format!("@{}", file.path().display())).unwrap();
            assert_eq!(hosts, ["node01", "node02", "fe80::1"]);
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        let options = ["-oProxyCommand=x", "me@-x", "a;b", "$(x)", "../a", "a@", "a]"];
        let ranges =
            ["", ",", "n[", "n[]", "n[3-1]", "n[a-c]", "n[1-4000000000]", "[1-999][1-999]"];
        for list in options.iter().chain(&ranges) {
            assert_eq!(parse(list).unwrap_err().exit, Exit::Usage, "{list}");
        }
    }

    #[test]
    fn neighbours_are_written_as_ranges() {
        assert_eq!(brief(["n08", "n09", "n10", "n12", "login", "gpu1"]), "n[08-10,12],login,gpu1");
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn a_brief_list_reads_back(names in prop::collection::btree_set("[ab][01]?[0-2]?", 1..20)) {
            let read = parse(&brief(names.iter().map(String::as_str))).unwrap();
            prop_assert_eq!(std::collections::BTreeSet::from_iter(read), names);
        }
    }
}
