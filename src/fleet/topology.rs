//! Which switches a host is under, as a file, Slurm or Kubernetes tells it. Each list is from the top down.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::{files, hostlist};

/// By host.
pub type Switches = BTreeMap<String, Vec<String>>;

/// Reads a file in the form of Slurm's `topology.conf`, or of `scontrol show topology`.
pub fn read(path: &Path) -> Result<Switches> {
    let refuse = |why: String| Error::usage(format!("{}: {why}", files::shown(path)));
    parse(&hostlist::read_file(path)?).map_err(refuse)
}

fn parse(text: &str) -> Result<Switches, String> {
    let (mut leaves, mut parents) = (BTreeMap::new(), HashMap::new());
    let mut lines = (1..).zip(text.lines());
    while let Some((number, line)) = lines.next() {
        let mut line = line.trim_end().to_owned();
        while line.ends_with('\\') {
            line.pop();
            line.extend(lines.next().map(|(_, next)| next.trim_end()));
        }
        let at_line = |why: String| format!("line {number}: {why}");
        let Some(Switch { name, nodes, switches }) = Switch::parse(&line).map_err(at_line)? else {
            continue;
        };
        // `scontrol` also gives a higher switch the nodes of those under it.
        for node in nodes.into_iter().filter(|_| switches.is_empty()) {
            leaves.entry(node).or_insert(name.clone());
        }
        // Of several switches above one, as in a fat tree, the first stands for all.
        for switch in switches {
            parents.entry(switch).or_insert(name.clone());
        }
    }
    if leaves.is_empty() {
        return Err("no line has `SwitchName=NAME Nodes=LIST`".to_owned());
    }
    let mut all = Switches::new();
    for (node, leaf) in leaves {
        let mut path = vec![leaf];
        while let Some(parent) = parents.get(&path[0]) {
            if path.contains(parent) {
                return Err(format!("the switch {parent} is under itself"));
            }
            path.insert(0, parent.clone());
        }
        all.insert(node, path);
    }
    Ok(all)
}

/// One switch or block.
struct Switch {
    name: String,
    nodes: Vec<String>,
    switches: Vec<String>,
}

impl Switch {
    fn parse(line: &str) -> Result<Option<Switch>, String> {
        let mut fields = HashMap::new();
        for word in line.split('#').next().unwrap_or_default().split_whitespace() {
            let (key, value) = word.split_once('=').ok_or(format!("`{word}` is not KEY=VALUE"))?;
            fields.insert(key.to_lowercase(), value.trim_matches('"'));
        }
        let list = |key: &str| match fields.get(key) {
            Some(list) if list.starts_with('@') => Err(format!("`{list}` is no list of names")),
            Some(list) => hostlist::parse(list).map_err(|error| error.headline()),
            None => Ok(Vec::new()),
        };
        let (nodes, switches) = (list("nodes")?, list("switches")?);
        let has_members = !nodes.is_empty() || !switches.is_empty();
        match fields.get("switchname").or(fields.get("blockname")) {
            Some(name) if has_members => {
                Ok(Some(Switch { name: name.to_string(), nodes, switches }))
            }
            Some(name) if fields.contains_key("switchname") => {
                Err(format!("{name} has neither `Nodes` nor `Switches`"))
            }
            None if has_members => Err("it lacks `SwitchName`".to_owned()),
            _ => Ok(None),
        }
    }
}

/// What Slurm tells each task, as in `top.leaf.node`.
pub fn of_this_task() -> Vec<String> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let (address, pattern) =
        (variable("SLURM_TOPOLOGY_ADDR"), variable("SLURM_TOPOLOGY_ADDR_PATTERN"));
    let parts = address.split('.').zip(pattern.split('.'));
    let switches = parts.filter(|(name, kind)| *kind != "node" && !name.is_empty());
    switches.map(|(name, _)| name.to_owned()).collect()
}

/// From the labels that Topograph gives a node of Kubernetes.
pub fn from_labels(labels: &Value) -> Vec<String> {
    const MOST_TIERS: usize = 8;
    let tiers = (0..MOST_TIERS).rev().map(|tier| format!("fabric.topograph.run/tier-{tier}"));
    let older = ["core", "spine", "leaf"].map(|it| format!("network.topology.nvidia.com/{it}"));
    let values = |keys: Vec<String>| {
        Vec::from_iter(keys.iter().filter_map(|key| labels[key].as_str()).map(String::from))
    };
    Some(values(tiers.collect())).filter(|it| !it.is_empty()).unwrap_or(values(older.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_each_host_its_way_from_the_top() {
        let text = "# two tiers\nswitchname=a NODES=\"n[1-2]\" LinkSpeed=400\nSwitchName=b \\\n Nodes=n3\n\
                    SwitchName=top Level=1 Nodes=n[1-3] Switches=a,b\nSwitchName=top2 Switches=a,b\n\
                    BlockName=rack Nodes=n4\nBlockSizes=18";
        let paths = Vec::from_iter(parse(text).unwrap().into_values().map(|path| path.join(".")));
        assert_eq!(paths, ["top.a", "top.a", "top.b", "rack"]);
    }

    #[test]
    fn a_mistake_is_told_with_its_line() {
        for (text, said) in [
            ("\nSwitchName=a n1", "line 2: `n1` is not KEY=VALUE"),
            ("SwitchName=a Node=n1", "line 1: a has neither"),
            ("Nodes=n1", "line 1: it lacks `SwitchName`"),
            ("SwitchName=a Nodes=n[1-", "line 1: "),
            ("SwitchName=a Nodes=n1\nSwitchName=b Switches=a,b", "b is under itself"),
            ("", "no line has"),
        ] {
            assert!(parse(text).is_err_and(|error| error.contains(said)), "{text}");
        }
    }

    #[test]
    fn labels_of_either_generation_are_read_from_the_top() {
        let new = serde_json::json!({"fabric.topograph.run/tier-0": "l", "fabric.topograph.run/tier-1": "s"});
        let old = serde_json::json!({"network.topology.nvidia.com/leaf": "l", "network.topology.nvidia.com/core": "c"});
        assert_eq!([from_labels(&new), from_labels(&old)], [["s", "l"], ["c", "l"]]);
    }
}
