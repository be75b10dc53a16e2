//! A host's inventory as a `[spec]` to read and edit.

use crate::model::Run;
use crate::model::inventory::{FIELDS, Field, Measure, Peers, Value, Weight};
use crate::text::printable;

pub fn text(run: &Run) -> String {
    let (mut asked, mut optional) = (String::new(), String::new());
    for field in FIELDS.iter().filter(|it| it.peers != Peers::Siblings && it.is_told_in_full(run)) {
        let Some(written) = written(field, &field.values([run])) else { continue };
        // A repair or an update changes these. A model is what was ordered.
        let is_model = field.name.ends_with(".name") || field.name == "cpu.model";
        if field.weight == Weight::Harmless && !is_model {
            optional += &format!("# {} = {written}\n", field.name);
        } else {
            asked += &format!("{} = {written}\n", field.name);
        }
    }
    let host = printable(run.text_fact("host.name").unwrap_or("a host"));
    format!(
        "# What {host} is made of. A host that misses a line fails, so delete what you did not order.\n\
         # A line holds for each GPU or active port. A list gives the values that will do. Sizes hold within 5%.\n\
         [spec]\n{asked}\n\
         # Healthy hosts can differ in these.\n{optional}"
    )
}

fn written(field: &Field, values: &[Value]) -> Option<String> {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let one = |value: &Value| match value {
        Value::Text(text) if text.parse::<u32>().is_err() || field.measure == Measure::Version => {
            quoted(text)
        }
        number => number.to_string(),
    };
    Some(match values {
        // To have none of a thing is nothing that was ordered.
        [] | [Value::Number(0.0)] => return None,
        [oldest, ..] if field.measure == Measure::Version => quoted(&format!(">= {oldest}")),
        [only] => one(only),
        several => format!("[{}]", Vec::from_iter(several.iter().map(one)).join(", ")),
    })
}
