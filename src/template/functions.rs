//! The functions, filters and strict operators that expressions can call.

use std::cmp::Ordering;
use std::fmt;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use minijinja::value::{Object, ObjectRepr, Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value};

use super::{describe, invalid, items, version};
use crate::limits;

/// A call is known by its brackets, so a recipe can also give any of these names to a value.
#[rustfmt::skip]
pub const FUNCTIONS: [&str; 16] = [
    "range", "dict", "series", "geometric", "product", "bytes", "exists", "find_program",
    "find_header", "find_library", "program_version", "python_package", "first_existing", "version",
    "at", "seconds",
];

#[rustfmt::skip]
pub const FILTERS: [&str; 49] = [
    "abs", "attr", "batch", "bool", "capitalize", "chain", "count", "d", "default", "dictsort",
    "first", "float", "format", "groupby", "indent", "int", "items", "join", "last", "length",
    "lines", "list", "lower", "map", "max", "min", "raw", "reject", "rejectattr", "replace",
    "reverse", "round", "select", "selectattr", "slice", "sort", "split", "string", "sum", "title",
    "tojson", "trim", "unique", "upper", "zip", "geomean", "mean", "median", "percentile",
];

/// Filters through which a missing value stays missing; minijinja's `int` would make it 0.
#[rustfmt::skip]
pub const NUMERIC_FILTERS: [&str; 11] = [
    "abs", "float", "int", "max", "min", "round", "sum", "geomean", "mean", "median", "percentile",
];

#[rustfmt::skip]
pub const TESTS: [&str; 18] = [
    "boolean", "defined", "divisibleby", "endingwith", "even", "false", "float", "integer",
    "iterable", "mapping", "none", "number", "odd", "sequence", "startingwith", "string", "true",
    "undefined",
];

pub static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_fuel(Some(limits::TEMPLATE_FUEL));
    environment.add_function("_op", operate);
    environment.add_function("_not", negate);
    environment.add_function("_numeric", numeric_filter);
    environment.add_function("product", product);
    environment.add_function("series", |start: Value, end: Value, step: Value| {
        series(&start, &end, "+", &step).map_err(|error| invalid(error.headline()))
    });
    environment.add_function("geometric", geometric);
    environment.add_function("bytes", |size: Value| crate::text::parse_bytes(&size.to_string()));
    environment.add_function("seconds", seconds);
    environment.add_function("version", version::version);
    super::probes::add_to(&mut environment);
    super::lists::add_to(&mut environment);
    environment.add_filter("raw", |value: Value| {
        let words = super::words(&value).map_err(|error| invalid(error.headline()))?;
        Ok::<_, Error>(Value::from_object(Raw(words.join(" "))))
    });
    environment
});

/// Text that goes into a shell script unquoted.
#[derive(Debug)]
pub struct Raw(pub String);

impl Object for Raw {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn missing() -> Value {
    Value::from(())
}

fn negate(value: Value) -> Value {
    if value.is_none() { value } else { Value::from(!value.is_true()) }
}

fn numeric_filter(state: &mut State, name: &str, arguments: Rest<Value>) -> Result<Value, Error> {
    let subject = &arguments[0];
    let lacks_one = |all: Vec<Value>| {
        all.iter().any(Value::is_none) || all.is_empty() && matches!(name, "min" | "max")
    };
    if subject.is_none() || items(subject).is_some_and(lacks_one) {
        return Ok(missing());
    }
    state.apply_filter(name, &arguments)
}

fn operate(symbol: &str, left: &Value, right: &Value) -> Result<Value, Error> {
    let is_equality = matches!(symbol, "==" | "!=");
    if !is_equality && (left.is_undefined() || right.is_undefined()) {
        return Err(ErrorKind::UndefinedError.into());
    }
    if left.is_none() || right.is_none() {
        return Ok(missing());
    }
    let mismatch =
        || invalid(format!("`{symbol}` cannot take {} and {}", describe(left), describe(right)));
    let both = |kind| left.kind() == kind && right.kind() == kind;
    let order = |wanted: fn(Ordering) -> bool| {
        let is_ordered = both(ValueKind::Number) || both(ValueKind::String) || both(ValueKind::Seq);
        let order = version::order(left, right).or_else(|| is_ordered.then(|| left.cmp(right)));
        order.map(|order| wanted(order).into()).ok_or_else(mismatch)
    };
    let has_version = version::is_version(left) || version::is_version(right);
    match symbol {
        "==" if has_version => order(Ordering::is_eq),
        "!=" if has_version => order(Ordering::is_ne),
        "==" => Ok((left == right).into()),
        "!=" => Ok((left != right).into()),
        "<" => order(Ordering::is_lt),
        "<=" => order(Ordering::is_le),
        ">" => order(Ordering::is_gt),
        ">=" => order(Ordering::is_ge),
        "in" | "not in" => {
            let found = match (left.as_str(), right.as_str()) {
                (Some(part), Some(text)) => text.contains(part),
                (None, Some(_)) => return Err(mismatch()),
                _ => right.try_iter().map_err(|_| mismatch())?.any(|item| item == *left),
            };
            Ok((found == (symbol == "in")).into())
        }
        _ if both(ValueKind::Number) => Ok(arithmetic(symbol, left, right)),
        "+" if both(ValueKind::String) => Ok(format!("{left}{right}").into()),
        "+" => match (items(left), items(right)) {
            (Some(left), Some(right)) => Ok([left, right].concat().into()),
            _ => Err(mismatch()),
        },
        _ => Err(mismatch()),
    }
}

/// Whole numbers stay whole while they fit. A result that is no number, as after a division by
/// zero, is missing.
fn arithmetic(symbol: &str, left: &Value, right: &Value) -> Value {
    let whole = |value: &Value| value.as_i64().filter(|_| value.is_integer());
    let exact = whole(left).zip(whole(right)).and_then(|(a, b)| match symbol {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "//" => a.checked_div_euclid(b),
        "%" => a.checked_rem_euclid(b),
        "**" => a.checked_pow(u32::try_from(b).ok()?),
        _ => None,
    });
    if let Some(exact) = exact {
        return exact.into();
    }
    let real = |value: &Value| f64::try_from(value.clone()).unwrap_or(f64::NAN);
    let (a, b) = (real(left), real(right));
    let result = match symbol {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        "//" => a.div_euclid(b),
        "%" => a.rem_euclid(b),
        _ => a.powf(b),
    };
    if result.is_finite() { result.into() } else { missing() }
}

/// The numbers from `start`, each `by` more (`+`) or `by` times (`*`) the last, and always `end`.
pub fn series(
    start: &Value,
    end: &Value,
    symbol: &str,
    by: &Value,
) -> crate::error::Result<Vec<Value>> {
    use crate::error::Error;
    if let Some(odd) = [start, end, by].into_iter().find(|value| !value.is_number()) {
        return Err(Error::usage(format!("a range takes numbers, found {}", describe(odd))));
    }
    if start > end {
        return Err(Error::usage(format!("the range starts at {start}, after its end {end}")));
    }
    let zero = Value::from(0);
    match symbol {
        "+" if *by <= zero => return Err(Error::usage("a range's step must be above 0")),
        "*" if *by <= Value::from(1) || *start <= zero => {
            return Err(Error::usage("a range's factor must be above 1, and its start above 0"));
        }
        _ => {}
    }
    let mut values = Vec::new();
    loop {
        // From the start each time, and to 12 digits, so that 0.1 + 0.2 is 0.3.
        let distance = arithmetic(if symbol == "+" { "*" } else { "**" }, by, &values.len().into());
        let mut value = arithmetic(symbol, start, &distance);
        if let (false, Ok(real)) = (value.is_integer(), f64::try_from(value.clone())) {
            value = format!("{real:.11e}").parse().unwrap_or(real).into();
        }
        if value.is_none() || value >= *end {
            values.push(end.clone());
            return Ok(values);
        }
        if values.len() == limits::POINTS {
            return Err(Error::usage(format!("the range has over {} values", limits::POINTS)));
        }
        values.push(value);
    }
}

/// The whole numbers from `start` that are each `factor` times the last, as far as `end`.
fn geometric(start: u64, end: u64, factor: u64) -> Result<Vec<u64>, Error> {
    if start == 0 || factor < 2 {
        return Err(invalid(
            "a geometric series needs a start above 0 and a factor above 1".into(),
        ));
    }
    let all = std::iter::successors(Some(start), |last| last.checked_mul(factor));
    Ok(all.take_while(|value| *value <= end).collect())
}

fn seconds(duration: Value) -> Result<f64, Error> {
    Ok(crate::text::parse_duration(&duration.to_string()).map_err(invalid)?.as_secs_f64())
}

/// Every way to take one item from each list.
fn product(lists: Rest<Value>) -> Result<Vec<Value>, Error> {
    let lists =
        Vec::from_iter(lists.iter().map(|it| items(it).unwrap_or_else(|| vec![it.clone()])));
    let times = |count: usize, list: &Vec<Value>| {
        count.checked_mul(list.len()).filter(|count| *count <= limits::POINTS)
    };
    if lists.iter().try_fold(1, times).is_none() {
        return Err(invalid(format!("the product has over {} items", limits::POINTS)));
    }
    Ok(lists.into_iter().multi_cartesian_product().map(Value::from).collect())
}
