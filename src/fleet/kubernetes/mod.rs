//! The nodes of a Kubernetes cluster. Each gets one pod, and is reached by `kubectl exec`.

mod kubectl;
mod manifest;
mod nodes;
mod pod_state;
mod pods;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use indexmap::IndexMap;

use super::NodeCount;
use super::transport::{Readiness, Reasons, Shell, Transport, with_reasons};
use crate::error::{Error, Result};
use crate::model::{Event, Image};
use crate::process::stop;
use crate::record::Recorder;
use crate::text;
use kubectl::Kubectl;
use manifest::PodTemplate;
use nodes::KubeNode;
use pod_state::PodState;
use pods::Pods;

/// Each `kubectl` that starts loads its credentials and asks the API server for the pod.
const MOST_CONNECTING: usize = 16;

pub struct Options {
    pub image: Option<String>,
    pub namespace: Option<String>,
    pub hosts: Option<Vec<String>>,
    pub selector: Option<String>,
    pub count: Option<NodeCount>,
    /// By default all that a node has.
    pub gpus_per_node: Option<u64>,
    pub pod_template: Option<PathBuf>,
    /// How long a host may be silent. The limits on a pod's start are multiples of it.
    pub patience: Duration,
    pub most_at_once: usize,
}

pub struct Kubernetes {
    /// The nodes that may be used. One that the user has named and the cluster lacks has no value.
    nodes: IndexMap<String, Option<KubeNode>>,
    /// With a count, nodes that cannot be had are passed over. Without one, they fail.
    count: Option<NodeCount>,
    most_at_once: usize,
    pods: Pods,
}

impl Kubernetes {
    /// Checks the user's rights and finds the nodes. It creates nothing yet.
    pub fn connect(options: Options) -> Result<Kubernetes> {
        let kubectl = Kubectl { namespace: options.namespace.clone() };
        kubectl.check_rights()?;
        let template = PodTemplate::new(&options, &kubectl)?;
        let mut found = nodes::list(&kubectl, options.selector.as_deref())?;
        let mut nodes = IndexMap::new();
        if let Some(hosts) = &options.hosts {
            nodes.extend(hosts.iter().map(|name| (name.clone(), found.shift_remove(name))));
        } else {
            if options.selector.is_none() && found.values().any(|node| node.gpus.is_some()) {
                found.retain(|_, node| node.gpus.is_some());
            }
            nodes.extend(found.into_iter().map(|(name, node)| (name, Some(node))));
        }
        if nodes.is_empty() {
            return Err(Error::lacking(match &options.selector {
                Some(selector) => format!("no node matches `{selector}`"),
                None => "the cluster has no node".to_owned(),
            }));
        }
        // GPUs that are had by a claim are not among a node's resources.
        for node in nodes.values_mut().flatten().filter(|_| template.has_claim()) {
            node.gpus.take_if(|gpus| gpus.capacity == 0);
        }
        let are_named = options.hosts.is_some() || options.selector.is_some();
        let count = options.count.or((!are_named).then_some(NodeCount::Exactly(1)));
        let pods = Pods::new(kubectl, template, options.patience)?;
        Ok(Kubernetes { nodes, count, most_at_once: options.most_at_once, pods })
    }

    /// Lets the scheduler say which nodes can be had now, until there are `most`. Gives them, and
    /// the others that were tried with the reason for each.
    fn find_free(&mut self, most: usize) -> Result<(Vec<String>, Reasons)> {
        let (mut taken, mut passed_over) = (Vec::new(), Reasons::new());
        let mut untried = Vec::new();
        for (name, node) in &self.nodes {
            match node.as_ref().map_or(Some(nodes::UNKNOWN), KubeNode::why_unavailable) {
                Some(reason) => drop(passed_over.insert(name.clone(), reason.to_owned())),
                None => untried.extend(node),
            }
        }
        let mut untried = untried.into_iter();
        let mut trying: Vec<&KubeNode> = Vec::new();
        loop {
            trying.extend(untried.by_ref().take(most - taken.len() - trying.len()));
            if trying.is_empty() {
                break;
            }
            trying.iter().for_each(|node| self.pods.want(node));
            stop::sleep(Duration::from_millis(100))?;
            for node in std::mem::take(&mut trying) {
                match self.pods.state(&node.name) {
                    PodState::Unknown(_) | PodState::Unschedulable(_) => trying.push(node),
                    // A node that has lost a GPU is a faulty node, and not a busy one.
                    PodState::NeverScheduled(reason) if node.lost_gpus().is_none() => {
                        self.pods.delete(&node.name);
                        passed_over.insert(node.name.clone(), reason);
                    }
                    _ => taken.push(node.name.clone()),
                }
            }
        }
        taken.sort_by_key(|name| self.nodes.get_index_of(name));
        // A pod whose turn comes later would hold its GPUs for nothing.
        taken.iter().skip(self.most_at_once).for_each(|name| self.pods.delete(name));
        Ok((taken, passed_over))
    }
}

impl Transport for Kubernetes {
    fn program(&self) -> &'static str {
        "kubectl"
    }

    fn switches(&self, host: &str) -> Vec<String> {
        self.nodes.get(host).into_iter().flatten().flat_map(|node| node.switches.clone()).collect()
    }

    fn acquire(&mut self, recorder: &Recorder) -> Result<Vec<String>> {
        let (most, fewest) = match self.count {
            None => return Ok(self.nodes.keys().cloned().collect()),
            Some(NodeCount::Exactly(count)) => (count, count),
            Some(NodeCount::All) => (usize::MAX, 1),
        };
        let (taken, passed_over) = self.find_free(most)?;
        if taken.len() < fewest {
            let (had, wanted) = (taken.len(), text::count(fewest, "node"));
            let error = Error::lacking(format!("the cluster can give {had} of {wanted} now"));
            return Err(with_reasons(error, &passed_over));
        }
        if self.count == Some(NodeCount::All) {
            recorder.emit(Event::Unavailable { hosts: passed_over })?;
        }
        Ok(taken)
    }

    fn readiness(&mut self, host: &str) -> Readiness {
        let Some(node) = &self.nodes[host] else {
            return Readiness::Failed(nodes::UNKNOWN.to_owned());
        };
        self.pods.want(node);
        match self.pods.state(host) {
            PodState::Running => Readiness::Ready,
            PodState::Unknown(news)
            | PodState::Unschedulable(news)
            | PodState::Starting(news)
            | PodState::Stuck(news) => Readiness::Waiting(news),
            PodState::NeverScheduled(reason) => Readiness::Failed(match node.lost_gpus() {
                Some(lost) => format!("{lost}, so {reason}"),
                None => reason,
            }),
            PodState::Completed => Readiness::Failed("its pod ended before it was used".to_owned()),
            PodState::Ended(reason) => Readiness::Failed(node.explain_refusal(reason)),
        }
    }

    fn shell(&self, host: &str, _has_prelude: bool) -> Shell {
        let mut command = Command::new(self.program());
        command.args(self.pods.exec_arguments(host));
        Shell { command, logs_in: false, setup: String::new() }
    }

    fn most_connecting(&self) -> usize {
        MOST_CONNECTING
    }

    fn why_lost(&mut self, host: &str) -> Option<String> {
        self.pods.why_ended(host)
    }

    fn keeps_builds(&self) -> bool {
        false
    }

    fn images(&self) -> Vec<Image> {
        self.pods.images.clone()
    }

    fn release(&mut self, host: &str) {
        self.pods.delete(host);
    }

    fn release_all(&mut self) -> Result<()> {
        self.pods.delete_all()
    }
}
