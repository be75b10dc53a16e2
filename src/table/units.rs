//! Units of time, size and rate, and conversion between them.

use super::Better;

/// A unit as a multiple of `what`, or of `what` per second.
#[derive(PartialEq)]
struct Unit {
    what: &'static str,
    is_rate: bool,
    scale: f64,
}

fn seconds(text: &str) -> Option<f64> {
    Some(match text {
        "ps" => 1e-12,
        "ns" | "nsec" | "nsecs" | "nanoseconds" => 1e-9,
        "us" | "µs" | "μs" | "usec" | "usecs" | "microseconds" => 1e-6,
        "ms" | "msec" | "msecs" | "milliseconds" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "min" | "minutes" => 60.0,
        "h" | "hours" => 3600.0,
        _ => return None,
    })
}

fn multiplier(prefix: &str) -> Option<f64> {
    let (letter, base) =
        prefix.strip_suffix('i').map_or((prefix, 1000f64), |letter| (letter, 1024.0));
    let power = ["", "K", "M", "G", "T", "P"].iter().position(|each| *each == letter);
    let power =
        power.or((letter == "k").then_some(1)).filter(|power| *power > 0 || prefix.is_empty());
    Some(base.powi(power? as i32))
}

fn parse(text: &str) -> Option<Unit> {
    if let Some(scale) = seconds(text) {
        return Some(Unit { what: "time", is_rate: false, scale });
    }
    let (amount, per) = match text.split_once('/') {
        Some((amount, time)) => (amount, Some(seconds(time)?)),
        None => (text, None),
    };
    let bases = [
        (&["B", "Byte", "Bytes", "byte", "bytes"][..], "bytes", 1.0, false),
        (&["b", "bit", "bits"], "bytes", 0.125, false),
        (&["Bps"], "bytes", 1.0, true),
        (&["bps"], "bytes", 0.125, true),
        (&["FLOPS", "FLOPs", "Flops", "flops"], "flop", 1.0, true),
        (&["FLOP", "Flop", "flop"], "flop", 1.0, false),
        (&["IOPS", "iops"], "operations", 1.0, true),
        (&["op", "ops"], "operations", 1.0, false),
        (&["Hz"], "cycles", 1.0, true),
        (&["W"], "joules", 1.0, true),
    ];
    bases.into_iter().find_map(|(spellings, what, size, is_rate)| {
        let prefix =
            spellings.iter().find_map(|spelling| multiplier(amount.strip_suffix(spelling)?))?;
        Some(Unit {
            what,
            is_rate: is_rate || per.is_some(),
            scale: prefix * size / per.unwrap_or(1.0),
        })
    })
}

pub fn is_known(text: &str) -> bool {
    parse(text).is_some()
}

/// What a value in `from` is multiplied by to be in `to`, if the two measure the same thing.
pub fn factor(from: &str, to: &str) -> Option<f64> {
    if from == to {
        return Some(1.0);
    }
    let (from, to) = (parse(from)?, parse(to)?);
    ((from.what, from.is_rate) == (to.what, to.is_rate)).then(|| from.scale / to.scale)
}

/// A rate is better higher, and a time lower.
pub fn direction(unit: &str) -> Option<Better> {
    match parse(unit) {
        Some(Unit { what: "time", .. }) => Some(Better::Lower),
        Some(Unit { what: "joules", .. }) => None,
        Some(unit) => unit.is_rate.then_some(Better::Higher),
        None => match unit.split_once('/')? {
            (_, per) if seconds(per).is_some() => Some(Better::Higher),
            (time, _) => seconds(time).map(|_| Better::Lower),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_of_one_kind_convert_and_others_do_not() {
        let cases = [
            ("ms", "us", Some(1000.0)),
            ("MBytes/sec", "TB/s", Some(1e-6)),
            ("MiB/s", "MB/s", Some(1.048576)),
            ("Gbits/sec", "GB/s", Some(0.125)),
            ("Gflops", "TFLOPs/s", Some(0.001)),
            ("tokens/s", "tokens/s", Some(1.0)),
            ("GB", "GB/s", None),
            ("mb/s", "MB/s", None),
            ("furlongs", "us", None),
        ];
        for (from, to, expected) in cases {
            assert_eq!(
                factor(from, to).map(crate::table::number::tidy),
                expected,
                "{from} to {to}"
            );
        }
    }
}
