//! The user's `kubectl`, with their context.

use std::time::Duration;

use serde_json::Value;

use crate::error::{Context, Error, Exit, Result};
use crate::process::Tool;

/// The head waits for each call, and its hosts give up on a head that is silent for long.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// All that a run needs: a verb, a resource and perhaps a subresource.
const RIGHTS: [(&str, &str, Option<&str>); 6] = [
    ("list", "nodes", None),
    ("create", "pods", None),
    ("get", "pods", None),
    ("list", "pods", None),
    ("delete", "pods", None),
    ("create", "pods", Some("exec")),
];

pub struct Kubectl {
    /// By default the context's.
    pub namespace: Option<String>,
}

impl Kubectl {
    pub fn arguments(&self, rest: &[&str]) -> Vec<String> {
        let namespace = self.namespace.iter().map(|name| format!("--namespace={name}"));
        namespace.chain(rest.iter().map(|word| word.to_string())).collect()
    }

    pub fn call(&self, arguments: &[&str]) -> Tool {
        Tool::new("kubectl", self.arguments(arguments)).within(ANSWER_LIMIT)
    }

    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        let text = self.call(&[arguments, &["--output=json"]].concat()).read()?;
        serde_json::from_str(&text).context(|| "cannot read kubectl's answer".to_owned())
    }

    /// The objects of a kind that match a label selector.
    pub fn list(&self, kind: &str, selector: &str) -> Result<Vec<Value>> {
        match self.json(&["get", kind, &format!("--selector={selector}")])?["items"].take() {
            Value::Array(items) => Ok(items),
            _ => Err(Error::failed(format!("kubectl gave no list of {kind}"))),
        }
    }

    pub fn check_rights(&self) -> Result<()> {
        let mut missing = Vec::new();
        for (verb, resource, subresource) in RIGHTS {
            let flag = format!("--subresource={}", subresource.unwrap_or_default());
            let answer = self.call(&["auth", "can-i", verb, resource, &flag]).run();
            let answer = answer.map_err(|error| error.with_exit(Exit::Lacking))?;
            if answer.stdout.starts_with("no") {
                let name = subresource.map_or(resource.to_owned(), |it| format!("{resource}/{it}"));
                missing.push(format!("{verb} {name}"));
            } else if !answer.is_ok() {
                let said = answer.stderr.lines().last().unwrap_or("it gave no reason");
                return Err(Error::lacking(format!("kubectl cannot use the cluster: {said}")));
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let error = Error::lacking(format!("you lack the right to {}", missing.join(", ")));
        Err(error.help("rights to pods count in one namespace, which --namespace chooses"))
    }
}
