//! What a log's labels and headers say of a column: its name, its unit, and whether it is a result.

use itertools::Itertools;

use crate::model::Better;
use crate::table::extract::field_name;
use crate::table::number::{self, Number};
use crate::table::units;

#[rustfmt::skip]
const RATES: [&str; 17] = [
    "bw", "bandwidth", "busbw", "algbw", "throughput", "speed", "rate", "iops", "ops", "fps", "qps",
    "rps", "tps", "score", "gbps", "tbps", "mbps",
];
const TIMES: [&str; 6] = ["time", "latency", "lat", "elapsed", "duration", "seconds"];
/// Numbers that are seldom what a benchmark is run for.
const ASIDES: [&str; 11] = [
    "version",
    "driver",
    "error",
    "errors",
    "wrong",
    "timestamp",
    "start",
    "end",
    "stddev",
    "dev",
    "samples",
];

/// Words for a figure that stands for many samples.
const STATISTICS: [&str; 7] = ["min", "max", "mean", "median", "avg", "p50", "p99"];

pub fn is_unit(word: &str) -> bool {
    units::direction(word).is_some() || units::factor(word, "B").is_some()
}

/// Whether a number has a comma that cannot stand between thousands.
pub fn has_decimal_comma(number: &str) -> bool {
    number.contains(',') && number::read(number, Some(number::Decimal::Point)) == Number::Text
}

/// The words that name a column, and its unit.
#[derive(Clone, Default)]
pub struct Title {
    pub words: String,
    pub unit: Option<String>,
    /// If a line above the rows gave the unit: the patterns for what stands before and after it.
    pub around_unit: Option<(String, String)>,
}

impl Title {
    /// Reads such as `Best Rate MB/s`, `time (us)` or `time_us`.
    pub fn parse(text: &str) -> Title {
        let (mut words, mut unit) = (Vec::new(), None);
        let is_gap = |c: char| c.is_whitespace() || "()[],-".contains(c);
        for word in text.split(is_gap).filter(|word| !word.is_empty()) {
            // Alone, `min` is a minimum and `b` is a letter.
            let is_marked = word.contains('/') || text.contains(&format!("({word})"));
            let is_a_unit = is_unit(word) && (is_marked || word.len() > 1 && word != "min");
            if is_a_unit && unit.is_none() && words.last() != Some(&"per") {
                unit = Some(word.to_owned());
            } else {
                words.push(word);
            }
        }
        let words = field_name(&words.join(" "));
        let in_name = |word: &str| match word {
            "ns" | "us" | "ms" | "sec" | "seconds" if !words.contains("per_") => Some(word.into()),
            "gflops" | "tflops" => Some(word.to_uppercase()),
            _ => None,
        };
        let counted = words.strip_suffix("_per_second").and_then(|what| what.rsplit('_').next());
        let rate = counted.map(|what| format!("{}/s", if what == "bytes" { "B" } else { what }));
        Title {
            unit: unit.or(rate).or_else(|| words.rsplit('_').find_map(in_name)),
            words,
            around_unit: None,
        }
    }

    pub fn is_statistic(&self) -> bool {
        STATISTICS.contains(&self.words.as_str())
    }

    fn has_any(&self, words: &[&str]) -> bool {
        self.words.split('_').any(|word| words.contains(&word))
    }

    pub fn better(&self) -> Option<Better> {
        let is_rate = self.has_any(&RATES) || self.words.contains("per_s");
        match &self.unit {
            Some(unit) => units::direction(unit),
            None if is_rate || self.words.ends_with("flops") => Some(Better::Higher),
            None => self.has_any(&TIMES).then_some(Better::Lower),
        }
    }

    /// How much a column with these cells looks like a result. From 1 on, it is taken for one.
    pub fn weight(&self, cells: &[&str]) -> f64 {
        // With no unit, `0,1` is likelier a list.
        let has_comma = self.unit.is_some() && cells.iter().any(|cell| has_decimal_comma(cell));
        let decimal = if has_comma { number::Decimal::Comma } else { number::Decimal::Point };
        let read = || cells.iter().map(|cell| number::read(cell, Some(decimal)));
        if read().any(|cell| cell == Number::Text) || read().all(|cell| cell == Number::Missing) {
            return 0.0;
        }
        let is_real = read().any(|cell| matches!(cell, Number::Real(_)));
        let is_size = |unit: &str| unit == "%" || units::factor(unit, "B").is_some();
        let mut steps = cells
            .windows(2)
            .map(|pair| pair[1].parse::<i64>().ok()?.checked_sub(pair[0].parse().ok()?));
        let is_clock = cells.len() > 1 && steps.all(|step| step == Some(1));
        let is_fixed = cells.len() > 1 && cells.iter().all_equal();
        let weight = match self.better() {
            _ if self.has_any(&ASIDES) => 0.05,
            Some(Better::Lower) if is_clock => 0.05,
            Some(Better::Higher) => 3.0,
            Some(Better::Lower) => 2.0,
            None if !is_real => 0.1,
            None if self.unit.as_deref().is_some_and(is_size) => 0.3,
            None => 1.0,
        };
        // What never changes is more often a setting.
        let when_fixed = if is_real { 0.5 } else { 0.4 };
        if is_fixed { weight * when_fixed } else { weight }
    }

    /// What its unit measures.
    fn kind(&self) -> Option<&'static str> {
        let unit = self.unit.as_deref().unwrap_or_default();
        let kinds = [("B/s", "bandwidth"), ("s", "time"), ("B", "size"), ("%", "percent")];
        let kind = kinds.into_iter().find(|(like, _)| units::factor(unit, like).is_some());
        let by_direction = units::direction(unit).map(|better| match better {
            Better::Higher => "rate",
            Better::Lower => "time",
        });
        kind.map(|(_, name)| name).or(by_direction)
    }
}

/// The names that one proposal has given out.
#[derive(Clone)]
pub struct Names {
    is_taken: fn(&str) -> bool,
    given: Vec<String>,
}

impl Names {
    pub fn new(is_taken: fn(&str) -> bool) -> Names {
        Names { is_taken, given: Vec::new() }
    }

    /// Whether a field can keep this name.
    pub fn allows(&self, name: &str) -> bool {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && !(self.is_taken)(name)
            && name.rsplit('_').next() != Some("unit")
    }

    pub fn give(&mut self, title: &Title, otherwise: &str) -> String {
        let own = Some(title.words.as_str()).filter(|words| !words.is_empty());
        let name = match own.or(title.kind()).unwrap_or(otherwise) {
            name if self.allows(name) => name.to_owned(),
            name if name.starts_with(char::is_alphabetic) => {
                format!("{name}_{}", title.kind().unwrap_or("name"))
            }
            name => format!("at_{name}"),
        };
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let mut all = std::iter::once(name.clone()).chain(numbered);
        let name = all.find(|name| !self.given.contains(name)).expect("some number is free");
        self.given.push(name.clone());
        name
    }
}
