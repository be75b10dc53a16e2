//! The pods of one run, from their creation to their deletion. Calls to the cluster are made for
//! many pods at once, and no more often than every half second.

use std::collections::HashMap;
use std::fs::File;
use std::process::{ChildStdin, Command};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::kubectl::Kubectl;
use super::manifest::{self, CONTAINER, PodTemplate, RUN_LABEL};
use super::nodes::KubeNode;
use super::pod_state::{self, PodState, one_line};
use crate::error::{Context, Error, Result};
use crate::model::Image;
use crate::process::Link;
use crate::process::guard::IfKilled;
use crate::template::shell;
use crate::text;

const PAUSE: Duration = Duration::from_millis(500);

pub struct Pods {
    kubectl: Kubectl,
    template: PodTemplate,
    /// The value of its label.
    run: String,
    patience: Duration,
    by_host: HashMap<String, Pod>,
    /// How many there have been. No name is used twice.
    count: usize,
    to_create: Vec<Value>,
    to_delete: Vec<String>,
    next_look: Instant,
    /// Since when the cluster has not answered.
    silent_since: Option<Instant>,
    /// More than one if the nodes have different images under the one name.
    pub images: Vec<Image>,
    /// Absent once all pods are gone.
    cleanup: Option<Cleanup>,
}

struct Pod {
    name: String,
    state: PodState,
    wanted: Instant,
    /// Since when it has been unschedulable or stuck.
    in_trouble: Option<Instant>,
}

/// Deletes the pods if `pipe` is killed.
struct Cleanup {
    /// For when only the worker is.
    _if_killed: IfKilled,
    /// For when the front is too: a shell that waits for the end of its input.
    _watcher: (Link, ChildStdin),
}

impl Cleanup {
    fn arrange(words: &[String]) -> Result<Cleanup> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"read -r _; exec "$@" >/dev/null"#, "sh"]).args(words);
        let null = File::create("/dev/null");
        let opened = null.and_then(|null| Link::open(command, null));
        let (link, input, _) = opened.context(|| "cannot run /bin/sh".to_owned())?;
        Ok(Cleanup { _if_killed: IfKilled::run(words), _watcher: (link, input) })
    }
}

impl Pods {
    pub fn new(kubectl: Kubectl, template: PodTemplate, patience: Duration) -> Result<Pods> {
        let run = text::unique()[..10].to_owned();
        let selector = format!("--selector={RUN_LABEL}={run}");
        let mut delete = kubectl.arguments(&["delete", "pods", "--wait=false", &selector]);
        delete.insert(0, "kubectl".to_owned());
        Ok(Pods {
            cleanup: Some(Cleanup::arrange(&delete)?),
            kubectl,
            template,
            run,
            patience,
            by_host: HashMap::new(),
            count: 0,
            to_create: Vec::new(),
            to_delete: Vec::new(),
            images: Vec::new(),
            silent_since: None,
            next_look: Instant::now(),
        })
    }

    fn selector(&self) -> String {
        format!("{RUN_LABEL}={}", self.run)
    }

    /// Has a pod made for the node, unless it has one.
    pub fn want(&mut self, node: &KubeNode) {
        if self.by_host.contains_key(&node.name) {
            return;
        }
        self.count += 1;
        let name = format!("pipe-{}-{}", self.run, self.count);
        if self.to_create.is_empty() {
            // Other nodes are likely to be wanted in the same moment.
            self.next_look = self.next_look.max(Instant::now() + Duration::from_millis(50));
        }
        self.to_create.push(self.template.pod_for(node, &name, &self.run));
        let state = PodState::Unknown("creating its pod".to_owned());
        let pod = Pod { name, state, wanted: Instant::now(), in_trouble: None };
        self.by_host.insert(node.name.clone(), pod);
    }

    /// The state of a pod that is wanted. Any wait ends in time, with its last reason.
    pub fn state(&mut self, host: &str) -> PodState {
        if Instant::now() >= self.next_look {
            self.delete_released();
            self.create_wanted();
            self.look();
            self.next_look = Instant::now() + PAUSE;
        }
        let pod = &self.by_host[host];
        let waited = pod.wanted.elapsed();
        let is_hopeless = pod.in_trouble.is_some_and(|since| since.elapsed() > self.patience / 6);
        let too_long = |news| PodState::Ended(format!("{news}, after {}", text::duration(waited)));
        match pod.state.clone() {
            PodState::Unschedulable(reason) if is_hopeless => PodState::NeverScheduled(reason),
            PodState::Stuck(reason) if is_hopeless => PodState::Ended(reason),
            PodState::Unknown(news) if waited > 2 * self.patience => too_long(news),
            // An image of tens of gigabytes takes many minutes.
            PodState::Starting(news) if waited > 20 * self.patience => too_long(news),
            state => state,
        }
    }

    fn create_wanted(&mut self) {
        let pods = std::mem::take(&mut self.to_create);
        if pods.is_empty() {
            return;
        }
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": pods }).to_string();
        let create =
            self.kubectl.call(&["create", "--filename=-", "--validate=false", "--output=name"]);
        // A call that was cut short could still make a pod after the others have been deleted.
        let answer = create.input(list).within(10 * self.patience).despite_signals().run();
        for name in pods.iter().filter_map(|pod| pod["metadata"]["name"].as_str()) {
            let is_made = |line: &str| line.strip_prefix("pod/") == Some(name);
            let refusal = match &answer {
                Ok(output) if output.stdout.lines().any(is_made) => continue,
                Ok(output) if output.stderr.trim().is_empty() => output.complaint(),
                Ok(output) => refusal_in(&output.stderr, name, &self.run),
                Err(error) => error.headline(),
            };
            if let Some(pod) = self.by_host.values_mut().find(|pod| pod.name == name) {
                pod.state = PodState::Ended(format!("its pod was refused: {}", one_line(&refusal)));
            }
        }
    }

    fn look(&mut self) {
        let listed = match self.kubectl.list("pods", &self.selector()) {
            Ok(listed) => listed,
            Err(error) => return self.note_silence(&error),
        };
        self.silent_since = None;
        for image in listed.iter().filter_map(pod_state::image_of) {
            if !self.images.contains(&image) {
                self.images.push(image);
            }
        }
        let found: HashMap<_, _> =
            listed.iter().map(|it| (it["metadata"]["name"].as_str(), it)).collect();
        for pod in self.by_host.values_mut() {
            if matches!(pod.state, PodState::Ended(_)) {
                continue;
            }
            pod.state = match found.get(&Some(pod.name.as_str())) {
                Some(object) => PodState::from_json(object),
                None => PodState::Ended("its pod was deleted".to_owned()),
            };
            if matches!(pod.state, PodState::Unschedulable(_) | PodState::Stuck(_)) {
                pod.in_trouble.get_or_insert_with(Instant::now);
            } else {
                pod.in_trouble = None;
            }
        }
    }

    /// A cluster that fails to answer once has not lost its pods.
    fn note_silence(&mut self, error: &Error) {
        if self.silent_since.get_or_insert_with(Instant::now).elapsed() < self.patience {
            return;
        }
        for pod in self.by_host.values_mut() {
            if !matches!(pod.state, PodState::Running | PodState::Ended(_)) {
                pod.state = PodState::Ended(one_line(&error.headline()));
            }
        }
    }

    pub fn exec_arguments(&self, host: &str) -> Vec<String> {
        let (name, container) = (&self.by_host[host].name, format!("--container={CONTAINER}"));
        let exec = ["exec", "--stdin", &container, name, "--", "/bin/sh", "-c", manifest::ATTACH];
        self.kubectl.arguments(&exec)
    }

    /// What has ended a host's pod, if the cluster has.
    pub fn why_ended(&mut self, host: &str) -> Option<String> {
        if !matches!(self.by_host.get(host)?.state, PodState::Ended(_)) {
            // A pod that is wanted and not yet made would be taken for deleted.
            self.create_wanted();
            self.look();
        }
        match &self.by_host.get(host)?.state {
            PodState::Ended(reason) => Some(reason.clone()),
            _ => None,
        }
    }

    /// The pod goes at the next look, or with all the others. Until then it ends by itself.
    pub fn delete(&mut self, host: &str) {
        if let Some(pod) = self.by_host.remove(host) {
            self.to_create.retain(|wanted| wanted["metadata"]["name"] != pod.name);
            self.to_delete.push(pod.name);
        }
    }

    fn delete_released(&mut self) {
        let names = std::mem::take(&mut self.to_delete);
        if !names.is_empty() {
            let mut arguments = vec!["delete", "pods", "--wait=false", "--ignore-not-found"];
            arguments.extend(names.iter().map(String::as_str));
            // What is left is deleted at the end.
            let _ = self.kubectl.call(&arguments).run();
        }
    }

    /// Waits a while for the pods to go, so that a run that follows finds the nodes free.
    pub fn delete_all(&mut self) -> Result<()> {
        let Some(_cleanup) = self.cleanup.take().filter(|_| self.count > 0) else { return Ok(()) };
        let selector = format!("--selector={}", self.selector());
        let delete = self.kubectl.call(&["delete", "pods", "--wait=false", &selector]);
        if let Err(error) = delete.within(10 * self.patience).despite_signals().read() {
            let command = shell::join(self.kubectl.arguments(&["delete", "pods", &selector]));
            let message = format!("its pods may be left: {}", error.headline());
            return Err(Error::failed(message).help(format!("`kubectl {command}` deletes them")));
        }
        // `kubectl delete` would wait by a watch, which is another right.
        let deadline = Instant::now() + self.patience / 4;
        let list = || self.kubectl.call(&["get", "pods", "--output=name", &selector]);
        while Instant::now() < deadline
            && !crate::process::stop::is_urgent()
            && list().despite_signals().read().is_ok_and(|names| !names.is_empty())
        {
            std::thread::sleep(PAUSE / 2);
        }
        Ok(())
    }
}

/// What kubectl says of one pod of a run: all from the line that names it, up to the next that names
/// another. If no line names it, all that was said.
fn refusal_in(said: &str, pod: &str, run: &str) -> String {
    let (own, any) = (format!("\"{pod}\""), format!("\"pipe-{run}-"));
    if !said.contains(&own) {
        return said.to_owned();
    }
    let lines = said.lines().skip_while(|line| !line.contains(&own));
    let lines = lines.take_while(|line| line.contains(&own) || !line.contains(&any));
    Vec::from_iter(lines).join(" ").replace(&format!("{own} "), "")
}

impl Drop for Pods {
    fn drop(&mut self) {
        let _ = self.delete_all();
    }
}
