//! Reads how a pod stands, in the cluster's own words.

use itertools::Itertools;
use serde_json::Value;

use super::manifest::CONTAINER;
use crate::model::Image;
use crate::text;

/// Each has a line for the user.
#[derive(Clone)]
pub enum PodState {
    /// The scheduler has yet to look at it.
    Unknown(String),
    Unschedulable(String),
    /// It has been unschedulable for too long.
    NeverScheduled(String),
    /// It has its node, which may be pulling the image.
    Starting(String),
    /// The node has failed to start it, and tries again.
    Stuck(String),
    Running,
    /// It has ended by itself, as its session is over or never began.
    Completed,
    Ended(String),
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `REASON: MESSAGE` of an object that has either.
fn reason_of(object: &Value) -> String {
    one_line(&["reason", "message"].iter().filter_map(|key| object[key].as_str()).join(": "))
}

pub fn one_line(text: &str) -> String {
    text::shorten(&text::printable(&text.split_whitespace().join(" ")), 400).into_owned()
}

/// The scheduler's message, less what it says of the nodes that the pod was never meant for.
fn why_unschedulable(message: &str) -> String {
    let causes = message.split_once("available: ").map_or(message, |(_, causes)| causes);
    let causes = causes.split(". ").next().unwrap_or_default().trim_end_matches('.');
    let own = causes.split(", ").filter(|cause| !cause.contains("NodeAffinity"));
    let own = own.map(|cause| cause.trim_start_matches("1 ").replace("node(s)", "the node"));
    let mut reason = one_line(&Vec::from_iter(own).join(", "));
    if reason.is_empty() {
        reason = one_line(message);
    } else if reason.contains("anti-affinity") {
        reason += " (another run of pipe may have it)";
    }
    format!("its pod cannot be scheduled: {reason}")
}

/// The image that a pod has started from.
pub fn image_of(pod: &Value) -> Option<Image> {
    let own = items(&pod["status"]["containerStatuses"]).find(|it| it["name"] == CONTAINER)?;
    let found = own["imageID"].as_str().filter(|id| !id.is_empty())?;
    Some(Image {
        name: pod["spec"]["containers"][0]["image"].as_str()?.to_owned(),
        runtime: "kubernetes".to_owned(),
        id: found.rsplit('@').next()?.to_owned(),
        digest: found.contains('@').then(|| found.to_owned()),
        setup_id: None,
    })
}

impl PodState {
    pub fn from_json(pod: &Value) -> PodState {
        let status = &pod["status"];
        let condition = |kind: &str| items(&status["conditions"]).find(|it| it["type"] == kind);
        let own = items(&status["containerStatuses"]).find(|it| it["name"] == CONTAINER);
        let own = own.map_or(&Value::Null, |own| &own["state"]);

        if let Some(eviction) = condition("DisruptionTarget").filter(|it| it["status"] == "True") {
            return PodState::Ended(format!("its pod was evicted ({})", reason_of(eviction)));
        } else if pod["metadata"]["deletionTimestamp"].is_string() {
            return PodState::Ended("its pod was deleted".to_owned());
        } else if status["phase"] == "Failed" && status["reason"].is_string() {
            return PodState::Ended(format!("its pod failed ({})", reason_of(status)));
        } else if own["terminated"]["exitCode"] == 0 {
            return PodState::Completed;
        } else if let Some(end) = own.get("terminated") {
            let (reason, code) = (reason_of(end), &end["exitCode"]);
            return PodState::Ended(format!("its pod ended with exit {code} ({reason})"));
        } else if status["phase"] == "Failed" {
            return PodState::Ended("its pod failed in an init container".to_owned());
        } else if own.get("running").is_some() {
            return PodState::Running;
        }

        let containers =
            items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
        for waiting in containers.filter_map(|it| it["state"].get("waiting")) {
            if waiting["reason"] != "ContainerCreating" && waiting["reason"] != "PodInitializing" {
                return PodState::Stuck(format!("its pod cannot start: {}", reason_of(waiting)));
            }
        }
        match condition("PodScheduled") {
            Some(it) if it["status"] == "True" => PodState::Starting("its pod is starting".into()),
            Some(it) => {
                PodState::Unschedulable(why_unschedulable(it["message"].as_str().unwrap_or("")))
            }
            None => PodState::Unknown("its pod waits for the scheduler".to_owned()),
        }
    }
}
